/* Rings: where each bucket of a stream goes. The packer and the unpacker must agree on this. */
#ifndef RF_RING_H
#define RF_RING_H

#include "memory/memory.h"

#define RF_RING_SLOTS 2

/* A stream is the buckets of one push through one ring. */
static inline uint64_t rf_stream_id(uint64_t ticket, const rf_mapping *ring)
{
    return ticket + ring->id;
}

/* A range of a table's positions, and what to add to them to reach its slot. */
typedef struct rf_bucket {
    uint64_t begin, end;
    uintptr_t shift;
} rf_bucket;

static inline rf_bucket rf_ring_bucket(const rf_mapping *ring, const rf_table *table,
                                       uint64_t number)
{
    uint64_t slot = ring->bytes / RF_RING_SLOTS, begin = number * slot;
    return (rf_bucket){begin, RF_MIN(begin + slot, table->end),
                       ring->address + number % RF_RING_SLOTS * slot - begin};
}

/* Whether the table's stream is long enough to have a bucket of that number. */
static inline bool rf_ring_has_bucket(const rf_mapping *ring, const rf_table *table,
                                      uint64_t number)
{
    return rf_ring_bucket(ring, table, number).begin < table->end;
}

#endif
