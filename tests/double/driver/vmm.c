/* Virtual memory management. */
#include "driver/device.h"
#include "driver/space.h"

#define GRANULARITY ((size_t)2 << 20)

typedef struct vmm_handle {
    dbl_object object;
    dbl_backing *backing;
} vmm_handle;

/* Takes over one reference. */
static CUmemGenericAllocationHandle make_handle(dbl_backing *backing)
{
    vmm_handle *handle = dbl_create(DBL_VMM_HANDLE, sizeof *handle, NULL);
    handle->backing = backing;
    return (uintptr_t)handle;
}

static CUresult find_backing(CUmemGenericAllocationHandle handle, dbl_backing **backing)
{
    DBL_TRY(dbl_check((void *)handle, DBL_VMM_HANDLE));
    *backing = ((vmm_handle *)handle)->backing;
    return CUDA_SUCCESS;
}

static CUresult check_granular(uint64_t address, size_t bytes)
{
    DBL_RULE(bytes > 0 && (address | bytes) % GRANULARITY == 0, CUDA_ERROR_INVALID_VALUE,
             "%zu bytes at %p do not follow the granularity", bytes, (void *)address);
    return CUDA_SUCCESS;
}

static CUresult find_location(CUmemLocation location, int *device)
{
    DBL_RULE(location.type == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_INVALID_VALUE,
             "the location is not a device");
    return dbl_device_at(location.id, device);
}

static CUresult check_properties(const CUmemAllocationProp *prop, int *device)
{
    DBL_RULE(prop->type == CU_MEM_ALLOCATION_TYPE_PINNED && !prop->win32HandleMetaData,
             CUDA_ERROR_INVALID_VALUE, "the properties are invalid");
    DBL_TRY(find_location(prop->location, device));
    unsigned types = dbl_attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)
                         ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                         : CU_MEM_HANDLE_TYPE_NONE;
    bool supported = dbl_attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
                     !(prop->requestedHandleTypes & ~types);
    return supported ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    int device;
    DBL_RULE(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, CUDA_ERROR_INVALID_VALUE,
             "unknown option");
    DBL_TRY(check_properties(prop, &device));
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

static bool any_mapping_in(dbl_span span)
{
    DBL_EACH(dbl_mapping, mapping, DBL_MAPPING)
    if (dbl_overlap(mapping->span, span))
        return true;
    return false;
}

/* `addr` is only a hint, and is not taken. */
CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(check_granular(addr, size));
    DBL_RULE(flags == 0 && (alignment & (alignment - 1)) == 0, CUDA_ERROR_INVALID_VALUE,
             "the flags or the alignment are invalid");
    uint64_t address = dbl_reserve(size, alignment > GRANULARITY ? alignment : GRANULARITY);
    if (!address)
        return CUDA_ERROR_OUT_OF_MEMORY;
    dbl_reservation *reserved = dbl_create(DBL_RESERVATION, sizeof *reserved, NULL);
    reserved->span = (dbl_span){address, size};
    *ptr = address;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    dbl_reservation *reserved = dbl_reservation_of((dbl_span){ptr, size});
    DBL_RULE(reserved && reserved->span.bytes == size, CUDA_ERROR_INVALID_VALUE,
             "%zu bytes at %#llx are not one whole reservation", size, ptr);
    DBL_RULE(!any_mapping_in(reserved->span), CUDA_ERROR_INVALID_VALUE, "it is still mapped");
    dbl_unreserve(reserved->span);
    dbl_retire(reserved);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    int device;
    dbl_backing *backing;
    DBL_RULE(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    DBL_TRY(check_granular(0, size));
    DBL_TRY(check_properties(prop, &device));
    DBL_TRY(dbl_backing_create(DBL_USE_MEMORY, device, size, &backing));
    backing->exportable = prop->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
    *handle = make_handle(backing);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    dbl_backing *backing;
    DBL_TRY(find_backing(handle, &backing));
    dbl_retire((void *)handle);
    dbl_backing_drop(backing);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    const dbl_mapping *mapping = dbl_mapping_at((uintptr_t)addr);
    if (!mapping || mapping->object.kind != DBL_MAPPING)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->backing->references++;
    *handle = make_handle(mapping->backing);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    dbl_span span = {ptr, size};
    dbl_backing *backing;
    DBL_TRY(find_backing(handle, &backing));
    DBL_TRY(check_granular(ptr, size));
    DBL_RULE(offset == 0 && flags == 0, CUDA_ERROR_INVALID_VALUE, "the offset and flags must be 0");
    if (size != backing->file.bytes) /* the only way for an importer to check a size */
        return CUDA_ERROR_NOT_SUPPORTED;
    const dbl_reservation *reserved = dbl_reservation_of(span);
    DBL_RULE(reserved, CUDA_ERROR_INVALID_VALUE, "%zu bytes at %#llx are not reserved", size, ptr);
    DBL_RULE(!any_mapping_in(span), CUDA_ERROR_INVALID_VALUE, "%#llx is mapped already", ptr);
    uint64_t alias = ptr + dbl_alias_shift(reserved->span.bytes);
    return dbl_map(DBL_MAPPING, NULL, span, alias, backing) ? CUDA_SUCCESS
                                                            : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult check_whole_mappings(dbl_span span)
{
    uint64_t at = span.address;
    do {
        const dbl_mapping *mapping = dbl_mapping_at(at);
        DBL_RULE(mapping && mapping->object.kind == DBL_MAPPING &&
                     dbl_contains(span, mapping->span),
                 CUDA_ERROR_INVALID_VALUE, "%zu bytes at %p are not whole mappings",
                 (size_t)span.bytes, (void *)span.address);
        at += mapping->span.bytes;
    } while (at - span.address < span.bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(check_whole_mappings((dbl_span){ptr, size}));
    DBL_TRY(dbl_check_idle((dbl_span){ptr, size}));
    for (uint64_t at = ptr; at < ptr + size;) {
        dbl_mapping *mapping = dbl_mapping_at(at);
        at += mapping->span.bytes;
        dbl_unmap(mapping);
    }
    return CUDA_SUCCESS;
}

static CUresult set_access(dbl_mapping *mapping, const CUmemAccessDesc *access)
{
    int device;
    DBL_TRY(find_location(access->location, &device));
    if (!dbl_device_reaches(device, mapping->backing->file.device))
        return CUDA_ERROR_INVALID_DEVICE;
    unsigned bit = 1U << device;
    bool reads = access->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
    bool writes = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    mapping->readers = reads ? mapping->readers | bit : mapping->readers & ~bit;
    mapping->writers = writes ? mapping->writers | bit : mapping->writers & ~bit;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    dbl_span span = {ptr, size};
    DBL_TRY(check_whole_mappings(span));
    DBL_EACH(dbl_mapping, mapping, DBL_MAPPING)
    for (size_t i = 0; i < count && dbl_overlap(mapping->span, span); i++)
        DBL_TRY(set_access(mapping, &desc[i]));
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    dbl_backing *backing;
    DBL_TRY(find_backing(handle, &backing));
    DBL_RULE(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || !backing->exportable)
        return CUDA_ERROR_INVALID_VALUE;
    int descriptor = dbl_file_open(&backing->file);
    if (descriptor < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *(int *)shareable = descriptor;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *os,
                                        CUmemAllocationHandleType type)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    dbl_file file;
    dbl_backing *backing;
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        !dbl_file_identify((int)(intptr_t)os, &file))
        return CUDA_ERROR_INVALID_VALUE;
    if (dbl_ordinal_of(file.device) < 0) /* nothing promises that a hidden device can be mapped */
        return CUDA_ERROR_INVALID_DEVICE;
    DBL_TRY(dbl_backing_open(&file, &backing));
    *handle = make_handle(backing);
    return CUDA_SUCCESS;
}
