#include "usage/nvml.h"

#include "base/system.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

/* The parts of NVML's interface that are used here. */
enum {
    NVML_SUCCESS = 0,
    NVML_INSUFFICIENT_SIZE = 7,
    LISTING_TRIES = 4 /* processes may start between asking how many and listing them */
};

typedef struct nvml_memory {
    unsigned version;
    unsigned long long total, reserved, free, used;
} nvml_memory;

typedef struct nvml_process {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
} nvml_process;

static struct {
    int (*init)(void), (*shutdown)(void);
    int (*find)(const char *uuid, void **device);
    int (*get_memory)(void *device, nvml_memory *memory);
    int (*list)(void *device, unsigned *count, nvml_process *processes);
} nvml;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static bool loaded;

static void load(void)
{
    const rf_symbol symbols[] = {{"nvmlInit_v2", &nvml.init},
                                 {"nvmlShutdown", &nvml.shutdown},
                                 {"nvmlDeviceGetHandleByUUID", &nvml.find},
                                 {"nvmlDeviceGetMemoryInfo_v2", &nvml.get_memory},
                                 {"nvmlDeviceGetComputeRunningProcesses_v3", &nvml.list},
                                 {0}};
    loaded = rf_find_symbols(dlopen("libnvidia-ml.so.1", RTLD_NOW), symbols);
}

static void keep_processes(const nvml_process *listed, unsigned count, refit_device_usage *usage)
{
    usage->processes = calloc((size_t)count + 1, sizeof *usage->processes);
    if (!usage->processes)
        return;
    usage->process_count = count;
    for (unsigned i = 0; i < count; i++) {
        /* A context alone takes memory, so zero is how some drivers say that they cannot tell. */
        bool known = listed[i].bytes > 0 && listed[i].bytes <= INT64_MAX;
        usage->processes[i] =
            (refit_process_usage){listed[i].pid, known ? (int64_t)listed[i].bytes : REFIT_UNKNOWN};
    }
}

static void list_processes(void *device, refit_device_usage *usage)
{
    unsigned count = 0;
    int result = NVML_INSUFFICIENT_SIZE;
    for (int tries = 0; result == NVML_INSUFFICIENT_SIZE && tries < LISTING_TRIES; tries++) {
        count = 2 * count + 16;
        nvml_process *listed = calloc(count, sizeof *listed);
        if (!listed)
            return;
        result = nvml.list(device, &count, listed);
        if (result == NVML_SUCCESS)
            keep_processes(listed, count, usage);
        free(listed);
    }
}

void rf_nvml_measure(refit_device_usage *usage)
{
    pthread_once(&load_once, load);
    if (!loaded || nvml.init() != NVML_SUCCESS)
        return;
    void *device;
    if (nvml.find(usage->uuid, &device) == NVML_SUCCESS) {
        nvml_memory memory = {.version = sizeof memory | 2U << 24};
        if (nvml.get_memory(device, &memory) == NVML_SUCCESS) {
            usage->total = (int64_t)(memory.total - memory.reserved); /* as CUDA counts it */
            usage->used = usage->total - (int64_t)memory.free;
        }
        list_processes(device, usage);
    }
    nvml.shutdown();
}
