/* Rings: where each bucket of a stream goes. The packer and the unpacker must agree on this. */
#ifndef RF_RING_H
#define RF_RING_H

#include "link/lifeline.h"
#include "node/hardware.h"
#include "plan/lanes.h"

#define RF_RING_SLOTS 2

/* All zeros is no ring. */
typedef struct rf_ring {
    rf_mapping mapping;
    uint64_t slot;            /* the size of a bucket; 0 until the ring is ready */
    uintptr_t address;        /* as this side's processor reaches it */
    const rf_gpu *pinned_for; /* if it is host memory that a GPU touches */
} rf_ring;

/* Makes a mapped ring ready for `user`, with slots as large as they can be. */
refit_status rf_ring_attach(rf_ring *ring, const rf_hardware *hardware, rf_processor user,
                            refit_error *error);
void rf_ring_close(rf_ring *ring);

/* A stream is the buckets of one push through one ring. */
static inline uint64_t rf_stream_id(uint64_t ticket, const rf_ring *ring, rf_lane lane)
{
    _Static_assert(RF_LANES <= RF_STREAMS_PER_LINK, "each lane needs a count of its own");
    return (ticket + ring->mapping.id) * RF_STREAMS_PER_LINK + lane;
}

static inline uint64_t rf_ring_slot_offset(const rf_ring *ring, uint64_t bucket)
{
    return bucket % RF_RING_SLOTS * ring->slot;
}

static inline uintptr_t rf_ring_slot(const rf_ring *ring, uint64_t bucket)
{
    return ring->address + rf_ring_slot_offset(ring, bucket);
}

/* A range of a stream's positions, and what to add to them to reach its slot. */
typedef struct rf_bucket {
    uint64_t begin, end; /* `end` is not above `begin` if the stream is too short to have it */
    uintptr_t shift;
} rf_bucket;

static inline rf_bucket rf_ring_bucket(const rf_ring *ring, uint64_t stream_bytes, uint64_t number)
{
    uint64_t begin = number * ring->slot;
    return (rf_bucket){begin, RF_MIN(begin + ring->slot, stream_bytes),
                       rf_ring_slot(ring, number) - begin};
}

static inline bool rf_ring_has_bucket(const rf_ring *ring, uint64_t stream_bytes, uint64_t number)
{
    return number * ring->slot < stream_bytes;
}

#endif
