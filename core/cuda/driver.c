#include "cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>

struct rf_driver rf_driver;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static char load_failure[300];

#define ENTRY(name, version) {#name, version, (void **)&rf_driver.name},

static const struct {
    const char *name;
    int version;
    void **home;
} entries[] = {RF_DRIVER_FUNCTIONS(ENTRY)};

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    PFN_cuGetProcAddress_v12000 find = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!find) {
        rf_append(load_failure, sizeof load_failure, "%s", dlerror());
        return;
    }
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        if (find(entries[i].name, entries[i].home, entries[i].version,
                 CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) != CUDA_SUCCESS ||
            !*entries[i].home) {
            rf_append(load_failure, sizeof load_failure, "it lacks %s", entries[i].name);
            return;
        }
    }
}

refit_status rf_driver_load(refit_error *error)
{
    pthread_once(&load_once, load);
    if (load_failure[0])
        return rf_fail(error, REFIT_SYSTEM, "a GPU needs NVIDIA's driver for CUDA 12 or later: %s",
                       load_failure);
    return rf_driver_status(rf_driver.cuInit(0), "cuInit", error);
}

refit_status rf_driver_status(CUresult result, const char *function, refit_error *error)
{
    if (result == CUDA_SUCCESS)
        return REFIT_OK;
    const char *text = NULL;
    rf_driver.cuGetErrorString(result, &text);
    return rf_fail(error, result == CUDA_ERROR_OUT_OF_MEMORY ? REFIT_NO_MEMORY : REFIT_SYSTEM,
                   "CUDA's %s failed: %s (%d)", function, text ? text : "unknown error", result);
}
