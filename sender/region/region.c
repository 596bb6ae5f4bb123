#include "region/registry.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"
#include "memory/host_memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void free_region(refit_region *region)
{
    rf_leash_cut(&region->leash);
    rf_mapping_release(&region->mapping);
    rf_pinned_destroy(region->gpu, &region->backup);
    free(region->away);
    if (region->scratch >= 0)
        close(region->scratch);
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
    region->away = calloc(rf_chunk_count(&region->mapping), sizeof *region->away);
    return region->away && rf_registry_enrol(region) ? REFIT_OK : rf_fail_memory(error, "a region");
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
    *region = (refit_region){.name = memory,
                             .process = getpid(),
                             .fork_count = rf_fork_count(),
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .scratch = -1};
    refit_status status = reserve(region, bytes, error);
    if (status == REFIT_OK)
        *out = region;
    else
        free_region(region);
    return status;
}

static refit_status fill_with_zeros(refit_region *region, refit_error *error)
{
    const rf_mapping *mapping = &region->mapping;
    RF_TRY(rf_mapping_back(mapping, 0, mapping->bytes, error));
    rf_region_recount(region);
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

void rf_region_recount(refit_region *region)
{
    if (!region->gpu)
        return;
    const rf_mapping *mapping = &region->mapping;
    uint64_t resident = 0, offloaded = 0;
    for (size_t chunk = 0; chunk < rf_chunk_count(mapping); chunk++) {
        resident += mapping->chunks[chunk].mapped ? rf_chunk_bytes(mapping, chunk) : 0;
        offloaded += region->away[chunk] ? rf_chunk_bytes(mapping, chunk) : 0;
    }
    region->resident_bytes = resident;
    region->offloaded_bytes = offloaded;
}

refit_region_usage refit_region_measure(const refit_region *region)
{
    refit_region_usage usage = {region->resident_bytes, region->offloaded_bytes};
    struct stat file;
    if (!region->gpu && region->residence != RF_SAVED &&
        fstat(rf_host_file(&region->mapping), &file) == 0)
        usage.resident = RF_MIN((uint64_t)file.st_blocks * S_BLKSIZE, region->mapping.bytes);
    return usage;
}

static refit_status store(refit_region *region, uint64_t offset, const void *data, uint64_t bytes,
                          refit_error *error)
{
    if (region->residence != RF_RESIDENT)
        return rf_fail(error, REFIT_INVALID, "the region is offloaded; restore it first");
    region->has_copy = false;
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

refit_status refit_region_store(refit_region *region, size_t offset, const void *data, size_t bytes,
                                refit_error *error)
{
    if (!rf_region_holds(region, offset, bytes))
        return rf_fail(error, REFIT_INVALID, "%zu bytes at offset %zu do not fit in the region",
                       bytes, offset);
    if (bytes == 0)
        return REFIT_OK;
    pthread_mutex_lock(&region->lock);
    refit_status status = store(region, offset, data, bytes, error);
    rf_region_recount(region);
    pthread_mutex_unlock(&region->lock);
    return status;
}

static void discard_chunks(refit_region *region, uint64_t begin, uint64_t end)
{
    const rf_mapping *mapping = &region->mapping;
    size_t first = rf_chunk_at(mapping, begin + mapping->memory->chunk_bytes - 1);
    size_t after = end == mapping->bytes ? rf_chunk_count(mapping) : rf_chunk_at(mapping, end);
    if (first >= after)
        return;
    rf_gpu_finish(region->gpu, NULL); /* a framework frees memory that queued work still uses */
    for (size_t chunk = first; chunk < after; chunk++) {
        rf_mapping_drop(mapping, chunk);
        region->away[chunk] = false;
    }
    rf_region_recount(region);
    rf_leash_cut(&region->leash);
    rf_registry_renew(region);
}

static void discard_pages(refit_region *region, uint64_t offset, uint64_t bytes)
{
    if (region->fork_count != rf_fork_count())
        return; /* the other process may still be using the range, and would read zeros */
    bool saved = region->residence == RF_SAVED;
    rf_punch_file(saved ? region->scratch : rf_host_file(&region->mapping), offset, bytes);
}

void refit_region_discard(refit_region *region, size_t offset, size_t bytes)
{
    if (!rf_region_holds(region, offset, bytes) || region->process != getpid())
        return;
    pthread_mutex_lock(&region->lock);
    if (region->gpu)
        discard_chunks(region, offset, offset + bytes);
    else
        discard_pages(region, offset, bytes);
    pthread_mutex_unlock(&region->lock);
}

void refit_region_destroy(refit_region *region)
{
    if (!region)
        return;
    rf_registry_withdraw(region);
    refit_region_discard(region, 0, region->mapping.bytes); /* receivers may still map it */
    free_region(region);
}
