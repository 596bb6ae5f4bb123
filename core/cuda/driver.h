/* The CUDA driver, loaded at run time. Only this folder includes it. */
#ifndef RF_DRIVER_H
#define RF_DRIVER_H

#include "base/error.h"
#include "cuda/gpu.h"

#include <cudaTypedefs.h>
#include <sys/types.h>

/* Each function, and the version that selects its signature. */
#define RF_DRIVER_FUNCTIONS(X)                                                                     \
    X(cuInit, 2000)                                                                                \
    X(cuGetErrorString, 6000)                                                                      \
    X(cuDeviceGetCount, 2000)                                                                      \
    X(cuDeviceGet, 2000)                                                                           \
    X(cuDeviceGetName, 2000)                                                                       \
    X(cuDeviceGetUuid, 11040)                                                                      \
    X(cuDeviceCanAccessPeer, 4000)                                                                 \
    X(cuDevicePrimaryCtxRetain, 7000)                                                              \
    X(cuDevicePrimaryCtxRelease, 11000)                                                            \
    X(cuDevicePrimaryCtxGetState, 7000)                                                            \
    X(cuCtxPushCurrent, 4000)                                                                      \
    X(cuCtxPopCurrent, 4000)                                                                       \
    X(cuCtxSynchronize, 2000)                                                                      \
    X(cuThreadExchangeStreamCaptureMode, 10010)                                                    \
    X(cuModuleLoadData, 2000)                                                                      \
    X(cuModuleGetFunction, 2000)                                                                   \
    X(cuModuleUnload, 2000)                                                                        \
    X(cuLaunchKernel, 4000)                                                                        \
    X(cuStreamCreate, 2000)                                                                        \
    X(cuStreamDestroy, 4000)                                                                       \
    X(cuStreamQuery, 2000)                                                                         \
    X(cuStreamSynchronize, 2000)                                                                   \
    X(cuStreamWaitEvent, 3020)                                                                     \
    X(cuEventCreate, 2000)                                                                         \
    X(cuEventDestroy, 4000)                                                                        \
    X(cuEventRecord, 2000)                                                                         \
    X(cuEventQuery, 2000)                                                                          \
    X(cuEventSynchronize, 2000)                                                                    \
    X(cuMemcpyAsync, 4000)                                                                         \
    X(cuMemsetD8Async, 3020)                                                                       \
    X(cuMemGetInfo, 3020)                                                                          \
    X(cuMemGetAddressRange, 3020)                                                                  \
    X(cuPointerGetAttribute, 4000)                                                                 \
    X(cuMemHostRegister, 6050)                                                                     \
    X(cuMemHostUnregister, 4000)                                                                   \
    X(cuMemHostGetDevicePointer, 3020)                                                             \
    X(cuMemGetAllocationGranularity, 10020)                                                        \
    X(cuMemAddressReserve, 10020)                                                                  \
    X(cuMemAddressFree, 10020)                                                                     \
    X(cuMemCreate, 10020)                                                                          \
    X(cuMemRelease, 10020)                                                                         \
    X(cuMemMap, 10020)                                                                             \
    X(cuMemUnmap, 10020)                                                                           \
    X(cuMemSetAccess, 10020)                                                                       \
    X(cuMemExportToShareableHandle, 10020)                                                         \
    X(cuMemImportFromShareableHandle, 10020)

#define RF_DRIVER_MEMBER(name, version) PFN_##name##_v##version name;

extern struct rf_driver {
    RF_DRIVER_FUNCTIONS(RF_DRIVER_MEMBER)
} rf_driver;

/* Fills `rf_driver` and initialises CUDA, once in the process. */
refit_status rf_driver_load(refit_error *error);

/* The status for the result of the function of that name. */
refit_status rf_driver_status(CUresult result, const char *function, refit_error *error);

struct rf_gpu {
    rf_memory memory; /* first, so that its operations can find the rest */
    int ordinal;
    CUdevice device;
    CUcontext context;
    uint64_t uuid[2];
    size_t granularity; /* of its mappings */
    pid_t process;
};

/* gpu_memory.c: sets `memory` and `granularity`. */
refit_status rf_gpu_init_memory(rf_gpu *gpu, refit_error *error);

static inline CUresult rf_gpu_leave_with(CUresult result)
{
    rf_gpu_leave();
    return result;
}

/* Each calls a driver function in the GPU's context, for its CUresult or for a refit_status. */
#define RF_CUDA_RESULT(gpu, function, ...)                                                         \
    (rf_gpu_enter(gpu) ? rf_gpu_leave_with(rf_driver.function(__VA_ARGS__))                        \
                       : CUDA_ERROR_INVALID_CONTEXT)
#define RF_CUDA(gpu, error, function, ...)                                                         \
    rf_driver_status(RF_CUDA_RESULT(gpu, function, __VA_ARGS__), #function, (error))

#endif
