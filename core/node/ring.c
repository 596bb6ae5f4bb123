#include "node/ring.h"

#include "base/error.h"

refit_status rf_ring_attach(rf_ring *ring, const rf_hardware *hardware, rf_processor user,
                            refit_error *error)
{
    const rf_mapping *mapping = &ring->mapping;
    ring->address = mapping->address;
    if (user != mapping->memory->processor) {
        RF_TRY(rf_gpu_pin(hardware->gpu, mapping->address, mapping->bytes, &ring->address, error));
        ring->pinned_for = hardware->gpu;
    }
    ring->slot = mapping->bytes / RF_RING_SLOTS;
    return REFIT_OK;
}

void rf_ring_close(rf_ring *ring)
{
    if (ring->pinned_for)
        rf_gpu_unpin(ring->pinned_for, ring->mapping.address);
    rf_mapping_release(&ring->mapping);
    *ring = (rf_ring){0};
}
