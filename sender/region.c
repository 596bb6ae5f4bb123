#include "registry.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"
#include "memory/host_memory.h"

#include <stdlib.h>
#include <string.h>

static void free_region(refit_region *region)
{
    rf_leash_cut(&region->leash);
    rf_mapping_release(&region->mapping);
    if (region->gpu)
        rf_gpu_close(region->gpu);
    free(region);
}

static refit_status reserve(refit_region *region, uint64_t bytes, refit_error *error)
{
    if (region->name != REFIT_HOST)
        RF_TRY(rf_gpu_open(region->name, &region->gpu, error));
    RF_TRY(rf_mapping_reserve(region->gpu ? rf_gpu_memory(region->gpu) : &rf_host_memory,
                              (rf_region_name){rf_random_id(), bytes}, &region->mapping, error));
    if (!region->gpu)
        RF_TRY(rf_mapping_make(&region->mapping, 0, bytes, error));
    return rf_registry_enrol(region) ? REFIT_OK : rf_fail_memory(error, "a region");
}

refit_status refit_region_reserve(refit_memory memory, size_t bytes, refit_region **out,
                                  refit_error *error)
{
    if ((unsigned)memory > REFIT_LAST_CUDA)
        return rf_fail(error, REFIT_INVALID, "a region must be on the host or on a GPU");
    if (bytes == 0 || bytes > REFIT_MAX_TENSOR_BYTES)
        return rf_fail(error, REFIT_INVALID, "a region of %zu bytes; it must have 1 to 2^48",
                       bytes);
    refit_region *region = malloc(sizeof *region);
    if (!region)
        return rf_fail_memory(error, "a region");
    *region = (refit_region){.name = memory, .fork_count = rf_fork_count()};
    refit_status status = reserve(region, bytes, error);
    if (status == REFIT_OK)
        *out = region;
    else
        free_region(region);
    return status;
}

static refit_status fill_with_zeros(const refit_region *region, refit_error *error)
{
    const rf_mapping *mapping = &region->mapping;
    RF_TRY(rf_mapping_back(mapping, 0, mapping->bytes, error));
    RF_TRY(rf_stream_zero(region->gpu, NULL, mapping->address, mapping->bytes, error));
    return rf_stream_wait(region->gpu, NULL, error);
}

refit_status refit_region_create(refit_memory memory, size_t bytes, refit_region **out,
                                 refit_error *error)
{
    refit_region *region;
    RF_TRY(refit_region_reserve(memory, bytes, &region, error));
    refit_status status = region->gpu ? fill_with_zeros(region, error) : REFIT_OK;
    if (status == REFIT_OK)
        *out = region;
    else
        refit_region_destroy(region);
    return status;
}

void *refit_region_data(const refit_region *region)
{
    return (void *)region->mapping.address;
}

refit_status refit_region_store(refit_region *region, size_t offset, const void *data, size_t bytes,
                                refit_error *error)
{
    if (!rf_region_holds(region, offset, bytes))
        return rf_fail(error, REFIT_INVALID, "%zu bytes at offset %zu do not fit in the region",
                       bytes, offset);
    if (bytes == 0)
        return REFIT_OK;
    RF_TRY(rf_mapping_back(&region->mapping, offset, bytes, error));
    uintptr_t to = region->mapping.address + offset;
    if (!region->gpu) {
        memcpy((void *)to, data, bytes);
        return REFIT_OK;
    }
    RF_TRY(rf_gpu_finish(region->gpu, error));
    RF_TRY(rf_stream_copy(region->gpu, NULL, to, (uintptr_t)data, bytes, error));
    return rf_stream_wait(region->gpu, NULL, error);
}

static void discard_chunks(refit_region *region, uint64_t begin, uint64_t end)
{
    const rf_mapping *mapping = &region->mapping;
    size_t first = rf_chunk_at(mapping, begin + mapping->memory->chunk_bytes - 1);
    size_t after = end == mapping->bytes ? rf_chunk_count(mapping) : rf_chunk_at(mapping, end);
    if (first >= after)
        return;
    rf_gpu_finish(region->gpu, NULL); /* a framework frees memory that queued work still uses */
    for (size_t chunk = first; chunk < after; chunk++)
        rf_mapping_drop(mapping, chunk);
    rf_leash_cut(&region->leash);
    rf_registry_renew(region);
}

void refit_region_discard(refit_region *region, size_t offset, size_t bytes)
{
    if (!rf_region_holds(region, offset, bytes))
        return;
    if (region->gpu)
        discard_chunks(region, offset, offset + bytes);
    else if (region->fork_count == rf_fork_count()) /* or the other process would read zeros */
        rf_host_punch(&region->mapping, offset, bytes);
}

void refit_region_destroy(refit_region *region)
{
    if (!region)
        return;
    rf_registry_withdraw(region);
    refit_region_discard(region, 0, region->mapping.bytes); /* receivers may still map it */
    free_region(region);
}
