/* Finding functions and the texts of results. */
#include "driver/call.h"
#include "machine.h"

#include <cudaTypedefs.h>
#include <limits.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Each function has the ABI of the versions from `since` to before `until`; _Generic checks it. */
#define ENTRY(text, type, function, since, until)                                                  \
    {                                                                                              \
        text, (void *)_Generic((function), __typeof__(type) : (function)), since, until            \
    }
#define UNTIL(name, since, until) ENTRY(#name, PFN_##name##_v##since, name, since, until)
#define SINCE(name, since) ENTRY(#name, PFN_##name##_v##since, name, since, INT_MAX)
#define RESULT(result, text)                                                                       \
    {                                                                                              \
#result, text, result                                                                      \
    }

static const struct {
    const char *name;
    void *function;
    int since, until;
} entries[] = {
    SINCE(cuCtxGetCurrent, 4000),
    UNTIL(cuCtxGetDevice, 2000, 13000),
    SINCE(cuCtxPopCurrent, 4000),
    SINCE(cuCtxPushCurrent, 4000),
    SINCE(cuCtxSetCurrent, 4000),
    UNTIL(cuCtxSynchronize, 2000, 13000),
    SINCE(cuDeviceCanAccessPeer, 4000),
    SINCE(cuDeviceGet, 2000),
    SINCE(cuDeviceGetAttribute, 2000),
    SINCE(cuDeviceGetCount, 2000),
    SINCE(cuDeviceGetName, 2000),
    SINCE(cuDeviceGetUuid, 11040),
    SINCE(cuDevicePrimaryCtxGetState, 7000),
    SINCE(cuDevicePrimaryCtxRelease, 11000),
    SINCE(cuDevicePrimaryCtxRetain, 7000),
    SINCE(cuDeviceTotalMem, 3020),
    SINCE(cuDriverGetVersion, 2020),
    SINCE(cuEventCreate, 2000),
    SINCE(cuEventDestroy, 4000),
    SINCE(cuEventQuery, 2000),
    SINCE(cuEventRecord, 2000),
    SINCE(cuEventSynchronize, 2000),
    SINCE(cuGetErrorName, 6000),
    SINCE(cuGetErrorString, 6000),
    SINCE(cuGetProcAddress, 12000),
    SINCE(cuGraphDestroy, 10000),
    SINCE(cuGraphExecDestroy, 10000),
    SINCE(cuGraphInstantiateWithFlags, 11040),
    SINCE(cuGraphLaunch, 10000),
    SINCE(cuInit, 2000),
    SINCE(cuLaunchHostFunc, 10000),
    SINCE(cuLaunchKernel, 4000),
    SINCE(cuMemAddressFree, 10020),
    SINCE(cuMemAddressReserve, 10020),
    SINCE(cuMemAlloc, 3020),
    SINCE(cuMemAllocAsync, 11020),
    SINCE(cuMemCreate, 10020),
    SINCE(cuMemExportToShareableHandle, 10020),
    SINCE(cuMemFree, 3020),
    SINCE(cuMemFreeAsync, 11020),
    SINCE(cuMemFreeHost, 2000),
    SINCE(cuMemGetAddressRange, 3020),
    SINCE(cuMemGetAllocationGranularity, 10020),
    SINCE(cuMemGetInfo, 3020),
    SINCE(cuMemHostAlloc, 2020),
    SINCE(cuMemHostGetDevicePointer, 3020),
    SINCE(cuMemHostRegister, 6050),
    SINCE(cuMemHostUnregister, 4000),
    SINCE(cuMemImportFromShareableHandle, 10020),
    SINCE(cuMemMap, 10020),
    SINCE(cuMemRelease, 10020),
    SINCE(cuMemRetainAllocationHandle, 11000),
    SINCE(cuMemSetAccess, 10020),
    SINCE(cuMemUnmap, 10020),
    SINCE(cuMemcpy, 4000),
    SINCE(cuMemcpyAsync, 4000),
    SINCE(cuMemcpyDtoD, 3020),
    SINCE(cuMemcpyDtoDAsync, 3020),
    SINCE(cuMemcpyDtoH, 3020),
    SINCE(cuMemcpyDtoHAsync, 3020),
    SINCE(cuMemcpyHtoD, 3020),
    SINCE(cuMemcpyHtoDAsync, 3020),
    SINCE(cuMemsetD8, 3020),
    SINCE(cuMemsetD8Async, 3020),
    SINCE(cuModuleGetFunction, 2000),
    SINCE(cuModuleLoadData, 2000),
    SINCE(cuModuleUnload, 2000),
    SINCE(cuPointerGetAttribute, 4000),
    SINCE(cuStreamBeginCapture, 10010),
    SINCE(cuStreamCreate, 2000),
    SINCE(cuStreamDestroy, 4000),
    SINCE(cuStreamEndCapture, 10000),
    UNTIL(cuStreamGetCtx, 9020, 12050),
    SINCE(cuStreamIsCapturing, 10000),
    SINCE(cuStreamQuery, 2000),
    SINCE(cuStreamSynchronize, 2000),
    SINCE(cuStreamWaitEvent, 3020),
    SINCE(cuThreadExchangeStreamCaptureMode, 10010),
};

static const struct {
    const char *name, *text;
    CUresult result;
} results[] = {
    RESULT(CUDA_SUCCESS, "no error"),
    RESULT(CUDA_ERROR_INVALID_VALUE, "invalid value"),
    RESULT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    RESULT(CUDA_ERROR_NOT_INITIALIZED, "not initialized"),
    RESULT(CUDA_ERROR_NO_DEVICE, "no device"),
    RESULT(CUDA_ERROR_INVALID_DEVICE, "invalid device"),
    RESULT(CUDA_ERROR_INVALID_IMAGE, "invalid image"),
    RESULT(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    RESULT(CUDA_ERROR_NO_BINARY_FOR_GPU, "no binary for gpu"),
    RESULT(CUDA_ERROR_OPERATING_SYSTEM, "operating system"),
    RESULT(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    RESULT(CUDA_ERROR_ILLEGAL_STATE, "illegal state"),
    RESULT(CUDA_ERROR_NOT_FOUND, "not found"),
    RESULT(CUDA_ERROR_NOT_READY, "not ready"),
    RESULT(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal address"),
    RESULT(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    RESULT(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "host memory already registered"),
    RESULT(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "host memory not registered"),
    RESULT(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    RESULT(CUDA_ERROR_LAUNCH_FAILED, "launch failed"),
    RESULT(CUDA_ERROR_NOT_PERMITTED, "not permitted"),
    RESULT(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    RESULT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "stream capture unsupported"),
    RESULT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "stream capture invalidated"),
    RESULT(CUDA_ERROR_STREAM_CAPTURE_MERGE, "stream capture merge"),
    RESULT(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "stream capture unmatched"),
    RESULT(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "stream capture unjoined"),
    RESULT(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "stream capture isolation"),
    RESULT(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "stream capture implicit"),
    RESULT(CUDA_ERROR_CAPTURED_EVENT, "captured event"),
    RESULT(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "stream capture wrong thread"),
    RESULT(CUDA_ERROR_UNKNOWN, "unknown"),
};

static int driver_version(void)
{
    return (int)dbl_knob("DOUBLE_DRIVER_VERSION", 13000);
}

CUresult cuDriverGetVersion(int *version)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    *version = driver_version();
    return CUDA_SUCCESS;
}

static CUresult wrong_abi(void)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    dbl_complain("the function was looked up at a version that selects another ABI");
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    if (version > driver_version())
        return CUDA_ERROR_INVALID_VALUE;
    bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    *pfn = NULL;
    for (size_t i = 0; i < COUNT(entries); i++) {
        bool fits = !per_thread && version >= entries[i].since && version < entries[i].until;
        if (strcmp(entries[i].name, symbol) == 0)
            *pfn = fits ? entries[i].function : (void *)wrong_abi;
    }
    if (status)
        *status = *pfn ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

static CUresult describe(CUresult result, bool by_name, const char **out)
{
    *out = NULL;
    for (size_t i = 0; i < COUNT(results); i++)
        if (results[i].result == result)
            *out = by_name ? results[i].name : results[i].text;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **str)
{
    return describe(error, true, str);
}

CUresult cuGetErrorString(CUresult error, const char **str)
{
    return describe(error, false, str);
}
