/* Plain and stream-ordered allocations, and questions about pointers. */
#include "driver/capture.h"
#include "driver/context.h"
#include "driver/device.h"
#include "driver/stream.h"

static CUresult allocate(size_t bytes, dbl_mapping **out)
{
    DBL_RULE(bytes > 0, CUDA_ERROR_INVALID_VALUE, "the size is 0");
    CUcontext context = dbl_current();
    dbl_backing *backing;
    DBL_TRY(dbl_backing_create(DBL_USE_MEMORY, context->device, bytes, &backing));
    dbl_span span = {dbl_reserve(bytes, 0), bytes};
    uint64_t alias = span.address + dbl_alias_shift(bytes);
    *out = span.address ? dbl_map(DBL_ALLOCATION, context, span, alias, backing) : NULL;
    dbl_backing_drop(backing);
    if (!*out)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*out)->readers = (*out)->writers = 1U << context->device;
    return CUDA_SUCCESS;
}

static CUresult find_allocation(CUdeviceptr address, dbl_mapping **out)
{
    *out = dbl_mapping_at(address);
    DBL_RULE(*out && (*out)->object.kind == DBL_ALLOCATION && (*out)->span.address == address,
             CUDA_ERROR_INVALID_VALUE, "%#llx is not the start of an allocation", address);
    return CUDA_SUCCESS;
}

static CUresult release(dbl_mapping *allocation)
{
    DBL_TRY(dbl_check(allocation, DBL_ALLOCATION));
    DBL_TRY(dbl_check_idle(allocation->span));
    dbl_unmap(allocation);
    dbl_unreserve(allocation->span);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *ptr, size_t size)
{
    DBL_ENTER(DBL_NEEDS_NO_CAPTURE);
    dbl_mapping *allocation;
    DBL_TRY(allocate(size, &allocation));
    *ptr = allocation->span.address;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr ptr)
{
    DBL_ENTER(DBL_NEEDS_NO_CAPTURE);
    dbl_mapping *allocation;
    if (ptr == 0)
        return CUDA_SUCCESS;
    DBL_TRY(find_allocation(ptr, &allocation));
    return release(allocation);
}

static bool run_allocation(const dbl_work *work)
{
    ((dbl_mapping *)work->words[0])->awaited = false;
    return true;
}

static bool run_free(const dbl_work *work)
{
    release((dbl_mapping *)work->words[0]);
    return true;
}

static CUresult find_pool_stream(CUstream handle, CUstream *stream)
{
    DBL_TRY(dbl_stream_find_current(handle, stream));
    if (!dbl_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
        return CUDA_ERROR_NOT_SUPPORTED;
    return dbl_capture_forbid((*stream)->capture, "a memory node, which the double lacks,");
}

CUresult cuMemAllocAsync(CUdeviceptr *ptr, size_t size, CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    dbl_mapping *allocation;
    DBL_TRY(find_pool_stream(stream, &stream));
    DBL_TRY(allocate(size, &allocation));
    allocation->awaited = true;
    *ptr = allocation->span.address;
    return dbl_submit(stream, (dbl_work){run_allocation, .words = {(uintptr_t)allocation}});
}

CUresult cuMemFreeAsync(CUdeviceptr ptr, CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    dbl_mapping *allocation;
    DBL_TRY(find_pool_stream(stream, &stream));
    DBL_TRY(find_allocation(ptr, &allocation));
    return dbl_submit(stream, (dbl_work){run_free, .words = {(uintptr_t)allocation}});
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    *total = dbl_device_total();
    *free = *total - dbl_device_used(dbl_current()->device);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr ptr)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    const dbl_mapping *mapping = dbl_mapping_at(ptr);
    if (!mapping)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = mapping->span.address;
    if (size)
        *size = mapping->span.bytes;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    const dbl_mapping *mapping = dbl_mapping_at(ptr);
    if (!mapping)
        mapping = dbl_pinned_at(ptr);
    if (!mapping)
        return CUDA_ERROR_INVALID_VALUE;
    const dbl_backing *backing = mapping->backing;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)data = mapping->object.context;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)data = backing ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)data =
            dbl_ordinal_of(backing ? backing->file.device : mapping->object.context->device);
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)data = mapping->tick;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)data = 0;
        return CUDA_SUCCESS;
    default:
        dbl_complain("the double lacks attribute %d", (int)attribute);
        return CUDA_ERROR_INVALID_VALUE;
    }
}
