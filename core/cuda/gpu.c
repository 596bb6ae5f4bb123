#include "cuda/driver.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Thread_local CUstreamCaptureMode callers_capture_mode;

bool rf_gpu_is_inherited(const rf_gpu *gpu)
{
    return gpu->process != getpid();
}

bool rf_gpu_enter(const rf_gpu *gpu)
{
    if (rf_gpu_is_inherited(gpu) || rf_driver.cuCtxPushCurrent(gpu->context) != CUDA_SUCCESS)
        return false;
    /* Otherwise our calls would break a graph that another thread is capturing. */
    callers_capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    rf_driver.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    return true;
}

void rf_gpu_leave(void)
{
    CUcontext ours;
    rf_driver.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    rf_driver.cuCtxPopCurrent(&ours);
}

static CUresult identify(int ordinal, CUdevice *device, uint64_t uuid[2])
{
    CUuuid bytes = {{0}};
    CUresult result = rf_driver.cuDeviceGet(device, ordinal);
    if (result == CUDA_SUCCESS)
        result = rf_driver.cuDeviceGetUuid(&bytes, *device);
    memcpy(uuid, &bytes, sizeof bytes);
    return result;
}

static refit_status attach(rf_gpu *gpu, refit_error *error)
{
    int count = 0;
    RF_TRY(rf_driver_load(error));
    RF_TRY(rf_driver_status(rf_driver.cuDeviceGetCount(&count), "cuDeviceGetCount", error));
    if (gpu->ordinal >= count)
        return rf_fail(error, REFIT_INVALID, "there is no GPU %d; this process sees %d",
                       gpu->ordinal, count);
    RF_TRY(rf_driver_status(identify(gpu->ordinal, &gpu->device, gpu->uuid), "cuDeviceGetUuid",
                            error));
    CUcontext context;
    RF_TRY(rf_driver_status(rf_driver.cuDevicePrimaryCtxRetain(&context, gpu->device),
                            "cuDevicePrimaryCtxRetain", error));
    gpu->context = context;
    return rf_gpu_init_memory(gpu, error);
}

refit_status rf_gpu_open(refit_memory name, rf_gpu **out, refit_error *error)
{
    rf_gpu *gpu = malloc(sizeof *gpu);
    if (!gpu)
        return rf_fail_memory(error, "a GPU");
    *gpu = (rf_gpu){.ordinal = (int)name - REFIT_CUDA, .process = getpid()};
    refit_status status = attach(gpu, error);
    if (status == REFIT_OK)
        *out = gpu;
    else
        rf_gpu_close(gpu);
    return status;
}

void rf_gpu_close(rf_gpu *gpu)
{
    if (gpu->context && !rf_gpu_is_inherited(gpu))
        rf_driver.cuDevicePrimaryCtxRelease(gpu->device);
    free(gpu);
}

const rf_memory *rf_gpu_memory(const rf_gpu *gpu)
{
    return &gpu->memory;
}

const uint64_t *rf_gpu_uuid(const rf_gpu *gpu)
{
    return gpu->uuid;
}

bool rf_gpu_is_cut_off_from(const rf_gpu *gpu, const uint64_t uuid[2])
{
    CUdevice device;
    uint64_t seen[2];
    for (int ordinal = 0; identify(ordinal, &device, seen) == CUDA_SUCCESS; ordinal++) {
        if (device == gpu->device || memcmp(seen, uuid, sizeof seen) != 0)
            continue;
        int accessible = 0;
        rf_driver.cuDeviceCanAccessPeer(&accessible, gpu->device, device);
        return !accessible;
    }
    return false;
}

/* A walk over the allocations that ranges lie in. Neighbours mostly share one, so it keeps the
 * last. */
typedef struct range_walk {
    const rf_gpu *gpu;
    bool checks_device;
    CUdeviceptr base;
    size_t bytes;
} range_walk;

static refit_status check_device(const range_walk *walk, const char *name, CUdeviceptr address,
                                 refit_error *error)
{
    int ordinal = -1;
    RF_TRY(rf_driver_status(
        rf_driver.cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address),
        "cuPointerGetAttribute", error));
    if (ordinal != walk->gpu->ordinal)
        return rf_fail(error, REFIT_INVALID, "'%s' is said to be on GPU %d, but is on GPU %d", name,
                       walk->gpu->ordinal, ordinal);
    return REFIT_OK;
}

static refit_status walk_range(range_walk *walk, const char *name, CUdeviceptr address,
                               uint64_t bytes, refit_error *error)
{
    for (CUdeviceptr at = address; at < address + bytes; at = walk->base + walk->bytes) {
        if (at - walk->base < walk->bytes)
            continue;
        CUresult result = rf_driver.cuMemGetAddressRange(&walk->base, &walk->bytes, at);
        if (result != CUDA_ERROR_NOT_FOUND && result != CUDA_ERROR_INVALID_VALUE)
            RF_TRY(rf_driver_status(result, "cuMemGetAddressRange", error));
        if (result != CUDA_SUCCESS || at - walk->base >= walk->bytes)
            return rf_fail(error, REFIT_INVALID,
                           "'%s' is not mapped on GPU %d: its owner is asleep, or has freed it",
                           name, walk->gpu->ordinal);
        if (walk->checks_device)
            RF_TRY(check_device(walk, name, at, error));
    }
    return REFIT_OK;
}

static refit_status fail_to_enter(refit_error *error)
{
    return rf_driver_status(CUDA_ERROR_INVALID_CONTEXT, "cuCtxPushCurrent", error);
}

refit_status rf_gpu_check_pieces(const rf_gpu *gpu, const rf_layout *layout, bool fresh,
                                 refit_error *error)
{
    if (!rf_gpu_enter(gpu))
        return fail_to_enter(error);
    range_walk walk = {.gpu = gpu, .checks_device = fresh};
    refit_status status = REFIT_OK;
    RF_EACH (piece, &layout->pieces)
        if (status == REFIT_OK && piece->processor == RF_GPU && !piece->delivered && !piece->detour)
            status = walk_range(&walk, piece->name, piece->address, rf_piece_span(piece), error);
    rf_gpu_leave();
    return status;
}

refit_status rf_gpu_check_range(const rf_gpu *gpu, const char *name, uintptr_t address,
                                uint64_t bytes, refit_error *error)
{
    if (!rf_gpu_enter(gpu))
        return fail_to_enter(error);
    range_walk walk = {.gpu = gpu, .checks_device = true};
    refit_status status = walk_range(&walk, name, address, bytes, error);
    rf_gpu_leave();
    return status;
}

refit_status rf_gpu_pin(const rf_gpu *gpu, uintptr_t address, uint64_t bytes, uintptr_t *on_gpu,
                        refit_error *error)
{
    RF_TRY(RF_CUDA(gpu, error, cuMemHostRegister, (void *)address,
                   rf_round_up(bytes, (uint64_t)getpagesize()), CU_MEMHOSTREGISTER_DEVICEMAP));
    CUdeviceptr mapped = 0;
    refit_status status =
        RF_CUDA(gpu, error, cuMemHostGetDevicePointer, &mapped, (void *)address, 0);
    if (status == REFIT_OK)
        *on_gpu = mapped;
    else
        rf_gpu_unpin(gpu, address);
    return status;
}

void rf_gpu_unpin(const rf_gpu *gpu, uintptr_t address)
{
    RF_CUDA_RESULT(gpu, cuMemHostUnregister, (void *)address);
}

refit_status rf_gpu_finish(const rf_gpu *gpu, refit_error *error)
{
    return RF_CUDA(gpu, error, cuCtxSynchronize, );
}
