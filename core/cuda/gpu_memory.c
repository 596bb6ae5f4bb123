/* GPU regions use the driver's virtual memory management. Unlike a legacy IPC handle, such memory
 * outlives its exporter safely, maps read-only, and can be freed while its addresses are kept. */
#include "cuda/driver.h"

/* Large enough that a model needs few imports, and small enough to free in steps. */
#define CHUNK_BYTES (UINT64_C(128) << 20)

static const rf_gpu *gpu_of(const rf_mapping *mapping)
{
    return (const rf_gpu *)mapping->memory;
}

static CUmemLocation location_of(const rf_gpu *gpu)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu->ordinal};
}

static CUmemAllocationProp properties_of(const rf_gpu *gpu)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = location_of(gpu)};
}

static size_t padded(const rf_mapping *mapping, uint64_t bytes)
{
    return rf_round_up(bytes, gpu_of(mapping)->granularity);
}

static refit_status reserve(rf_mapping *mapping, refit_error *error)
{
    CUdeviceptr address = 0;
    RF_TRY(RF_CUDA(gpu_of(mapping), error, cuMemAddressReserve, &address,
                   padded(mapping, mapping->bytes), 0, 0, 0));
    mapping->address = address;
    return REFIT_OK;
}

static void unreserve(const rf_mapping *mapping)
{
    RF_CUDA_RESULT(gpu_of(mapping), cuMemAddressFree, mapping->address,
                   padded(mapping, mapping->bytes));
}

static void drop(const rf_mapping *mapping, size_t chunk)
{
    RF_CUDA_RESULT(gpu_of(mapping), cuMemUnmap, mapping->address + rf_chunk_offset(mapping, chunk),
                   padded(mapping, rf_chunk_bytes(mapping, chunk)));
    RF_CUDA_RESULT(gpu_of(mapping), cuMemRelease, mapping->chunks[chunk].handle);
}

/* Takes the handle, even if it fails. Mapping more than the handle holds is refused. */
static refit_status map(const rf_mapping *mapping, size_t chunk,
                        CUmemGenericAllocationHandle handle, bool writable, refit_error *error)
{
    const rf_gpu *gpu = gpu_of(mapping);
    CUdeviceptr address = mapping->address + rf_chunk_offset(mapping, chunk);
    size_t bytes = padded(mapping, rf_chunk_bytes(mapping, chunk));
    refit_status status = RF_CUDA(gpu, error, cuMemMap, address, bytes, 0, handle, 0);
    if (status != REFIT_OK) {
        RF_CUDA_RESULT(gpu, cuMemRelease, handle);
        return status;
    }
    mapping->chunks[chunk].handle = handle;
    CUmemAccessDesc access = {location_of(gpu), writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                         : CU_MEM_ACCESS_FLAGS_PROT_READ};
    status = RF_CUDA(gpu, error, cuMemSetAccess, address, bytes, &access, 1);
    if (status != REFIT_OK)
        drop(mapping, chunk);
    return status;
}

static refit_status make(const rf_mapping *mapping, size_t chunk, refit_error *error)
{
    const rf_gpu *gpu = gpu_of(mapping);
    CUmemAllocationProp properties = properties_of(gpu);
    CUmemGenericAllocationHandle handle = 0;
    size_t bytes = padded(mapping, rf_chunk_bytes(mapping, chunk));
    refit_status status = RF_CUDA(gpu, error, cuMemCreate, &handle, bytes, &properties, 0);
    if (status == REFIT_NO_MEMORY)
        return rf_fail(error, status,
                       "out of memory on GPU %d for %zu more bytes; a framework's cache may be "
                       "holding some, which torch.cuda.empty_cache() gives back",
                       gpu->ordinal, bytes);
    return status == REFIT_OK ? map(mapping, chunk, handle, true, error) : status;
}

static refit_status import(const rf_mapping *mapping, size_t chunk, int descriptor, bool writable,
                           refit_error *error)
{
    CUmemGenericAllocationHandle handle = 0;
    RF_TRY(RF_CUDA(gpu_of(mapping), error, cuMemImportFromShareableHandle, &handle,
                   (void *)(intptr_t)descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    return map(mapping, chunk, handle, writable, error);
}

static int export(const rf_mapping *mapping, size_t chunk)
{
    int descriptor = -1;
    CUresult result =
        RF_CUDA_RESULT(gpu_of(mapping), cuMemExportToShareableHandle, &descriptor,
                       mapping->chunks[chunk].handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    return result == CUDA_SUCCESS ? descriptor : -1;
}

refit_status rf_gpu_init_memory(rf_gpu *gpu, refit_error *error)
{
    gpu->memory = (rf_memory){.processor = RF_GPU,
                              .chunk_bytes = CHUNK_BYTES,
                              .reserve = reserve,
                              .unreserve = unreserve,
                              .make = make,
                              .import = import,
                              .export = export,
                              .drop = drop};
    CUmemAllocationProp properties = properties_of(gpu);
    return RF_CUDA(gpu, error, cuMemGetAllocationGranularity, &gpu->granularity, &properties,
                   CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}
