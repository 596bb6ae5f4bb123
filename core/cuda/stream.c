#include "cuda/stream.h"

#include "cuda/driver.h"

refit_status rf_stream_create(const rf_gpu *gpu, void **out, refit_error *error)
{
    CUstream stream = NULL;
    RF_TRY(RF_CUDA(gpu, error, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    *out = stream;
    return REFIT_OK;
}

void rf_stream_destroy(const rf_gpu *gpu, void *stream)
{
    if (stream)
        RF_CUDA_RESULT(gpu, cuStreamDestroy, stream);
}

refit_status rf_stream_copy(const rf_gpu *gpu, void *stream, uintptr_t to, uintptr_t from,
                            uint64_t bytes, refit_error *error)
{
    return RF_CUDA(gpu, error, cuMemcpyAsync, to, from, bytes, stream);
}

refit_status rf_stream_zero(const rf_gpu *gpu, void *stream, uintptr_t address, uint64_t bytes,
                            refit_error *error)
{
    return RF_CUDA(gpu, error, cuMemsetD8Async, address, 0, bytes, stream);
}

refit_status rf_stream_follow(const rf_gpu *gpu, void *stream, void *fence, refit_error *error)
{
    return RF_CUDA(gpu, error, cuStreamWaitEvent, stream, fence, 0);
}

static refit_status read_query(CUresult result, const char *function, bool *done,
                               refit_error *error)
{
    *done = result == CUDA_SUCCESS;
    return result == CUDA_ERROR_NOT_READY ? REFIT_OK : rf_driver_status(result, function, error);
}

refit_status rf_stream_poll(const rf_gpu *gpu, void *stream, bool *idle, refit_error *error)
{
    return read_query(RF_CUDA_RESULT(gpu, cuStreamQuery, stream), "cuStreamQuery", idle, error);
}

refit_status rf_stream_wait(const rf_gpu *gpu, void *stream, refit_error *error)
{
    return RF_CUDA(gpu, error, cuStreamSynchronize, stream);
}

refit_status rf_fence_create(const rf_gpu *gpu, void **out, refit_error *error)
{
    CUevent event = NULL;
    RF_TRY(RF_CUDA(gpu, error, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
    *out = event;
    return REFIT_OK;
}

void rf_fence_destroy(const rf_gpu *gpu, void *fence)
{
    if (fence)
        RF_CUDA_RESULT(gpu, cuEventDestroy, fence);
}

refit_status rf_fence_set(const rf_gpu *gpu, void *fence, void *stream, refit_error *error)
{
    return RF_CUDA(gpu, error, cuEventRecord, fence, stream);
}

refit_status rf_fence_poll(const rf_gpu *gpu, void *fence, bool *passed, refit_error *error)
{
    return read_query(RF_CUDA_RESULT(gpu, cuEventQuery, fence), "cuEventQuery", passed, error);
}

refit_status rf_fence_wait(const rf_gpu *gpu, void *fence, refit_error *error)
{
    return RF_CUDA(gpu, error, cuEventSynchronize, fence);
}
