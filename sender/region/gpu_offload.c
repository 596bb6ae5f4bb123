/* Offloading a GPU region to pinned memory. Each chunk is freed, or mapped, while its neighbour is
 * being copied, so the link never waits for the driver. */
#include "region/region.h"

#include "base/error.h"

/* Chunks take turns with the fences. */
typedef struct courier {
    refit_region *region;
    void *stream, *fences[2];
} courier;

static refit_status open_courier(courier *c, refit_error *error)
{
    const rf_gpu *gpu = c->region->gpu;
    RF_TRY(rf_stream_create(gpu, &c->stream, error));
    RF_TRY(rf_fence_create(gpu, &c->fences[0], error));
    return rf_fence_create(gpu, &c->fences[1], error);
}

/* Returns `status`, unless that is success and the last copies fail. */
static refit_status close_courier(courier *c, refit_status status, refit_error *error)
{
    const rf_gpu *gpu = c->region->gpu;
    refit_status landed =
        c->stream ? rf_stream_wait(gpu, c->stream, status == REFIT_OK ? error : NULL) : REFIT_OK;
    rf_fence_destroy(gpu, c->fences[0]);
    rf_fence_destroy(gpu, c->fences[1]);
    rf_stream_destroy(gpu, c->stream);
    return status == REFIT_OK ? landed : status;
}

static void send_away(refit_region *region, size_t chunk)
{
    region->away[chunk] |= region->mapping.chunks[chunk].mapped;
    rf_mapping_drop(&region->mapping, chunk);
}

static refit_status start_saving(courier *c, size_t chunk, refit_error *error)
{
    const refit_region *region = c->region;
    const rf_mapping *mapping = &region->mapping;
    uint64_t offset = rf_chunk_offset(mapping, chunk);
    if (mapping->chunks[chunk].mapped)
        RF_TRY(rf_stream_copy(region->gpu, c->stream, region->backup.address + offset,
                              mapping->address + offset, rf_chunk_bytes(mapping, chunk), error));
    return rf_fence_set(region->gpu, c->fences[chunk % 2], c->stream, error);
}

static refit_status save_chunks(courier *c, refit_error *error)
{
    refit_region *region = c->region;
    size_t count = rf_chunk_count(&region->mapping);
    RF_TRY(open_courier(c, error));
    RF_TRY(start_saving(c, 0, error));
    for (size_t chunk = 0; chunk < count; chunk++) {
        if (chunk + 1 < count)
            RF_TRY(start_saving(c, chunk + 1, error));
        RF_TRY(rf_fence_wait(region->gpu, c->fences[chunk % 2], error));
        region->residence = RF_LEAVING;
        send_away(region, chunk);
    }
    return REFIT_OK;
}

refit_status rf_gpu_offload(refit_region *region, refit_offload_mode mode, refit_error *error)
{
    RF_TRY(rf_gpu_finish(region->gpu, error));
    if (mode == REFIT_SAVE) {
        if (region->backup.bytes == 0)
            RF_TRY(rf_pinned_create(region->gpu, region->mapping.bytes, &region->backup, error));
        courier c = {.region = region};
        RF_TRY(close_courier(&c, save_chunks(&c, error), error));
    }
    for (size_t chunk = 0; chunk < rf_chunk_count(&region->mapping); chunk++)
        send_away(region, chunk);
    return REFIT_OK;
}

static refit_status bring_chunks(courier *c, refit_error *error)
{
    const refit_region *region = c->region;
    const rf_mapping *mapping = &region->mapping;
    RF_TRY(open_courier(c, error));
    for (size_t chunk = 0; chunk < rf_chunk_count(mapping); chunk++) {
        if (!region->away[chunk])
            continue;
        uint64_t offset = rf_chunk_offset(mapping, chunk), bytes = rf_chunk_bytes(mapping, chunk);
        uintptr_t home = mapping->address + offset;
        RF_TRY(rf_mapping_make(mapping, offset, bytes, error));
        RF_TRY(region->residence == RF_DISCARDED
                   ? rf_stream_zero(region->gpu, c->stream, home, bytes, error)
                   : rf_stream_copy(region->gpu, c->stream, home, region->backup.address + offset,
                                    bytes, error));
    }
    return REFIT_OK;
}

/* After a failure the chunks go away again, so that the region is never half usable. */
refit_status rf_gpu_restore(refit_region *region, refit_error *error)
{
    courier c = {.region = region};
    refit_status status = close_courier(&c, bring_chunks(&c, error), error);
    for (size_t chunk = 0; chunk < rf_chunk_count(&region->mapping); chunk++) {
        if (status == REFIT_OK)
            region->away[chunk] = false;
        else if (region->away[chunk])
            rf_mapping_drop(&region->mapping, chunk);
    }
    return status;
}
