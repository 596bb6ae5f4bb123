/* The examples' stand-in for a framework: memory on GPU 0 if there is one, and otherwise on the
 * host. The driver is loaded at run time, so that they build and run without CUDA. */
#ifndef DEVICE_H
#define DEVICE_H

#include <dlfcn.h>
#include <err.h>
#include <refit/types.h>
#include <stdlib.h>
#include <string.h>

static void *driver; /* NULL on the host */

/* Calls a driver function whose parameters have those types, and exits if it fails. */
#define CUDA(function, types, ...)                                                                 \
    do {                                                                                           \
        int(*call) types = dlsym(driver, function);                                                \
        if (!call || call(__VA_ARGS__) != 0)                                                       \
            errx(1, "%s failed", function);                                                        \
    } while (0)

static inline refit_memory open_device(void)
{
#ifndef HOST_ONLY
    driver = dlopen("libcuda.so.1", RTLD_NOW);
#endif
    int (*init)(unsigned) = driver ? dlsym(driver, "cuInit") : NULL;
    if (!init || init(0) != 0) {
        driver = NULL;
        return REFIT_HOST;
    }
    void *context = NULL;
    CUDA("cuDevicePrimaryCtxRetain", (void **, int), &context, 0);
    CUDA("cuCtxPushCurrent_v2", (void *), context);
    return REFIT_CUDA;
}

/* It lasts until the program ends. */
static inline void *device_allocate(size_t bytes)
{
    void *data = driver ? NULL : malloc(bytes);
    if (driver)
        CUDA("cuMemAlloc_v2", (void **, size_t), &data, bytes);
    if (!data)
        errx(1, "out of memory");
    return data;
}

/* Copies to or from the device. On a GPU it uses the default stream, as librefit expects unless it
 * is given a stream hook. */
static inline void device_copy(void *to, const void *from, size_t bytes)
{
    if (driver)
        CUDA("cuMemcpyAsync", (void *, const void *, size_t, void *), to, from, bytes, NULL);
    else
        memcpy(to, from, bytes);
}

#endif
