/* A lease is one shared word. It holds a sender rank's ticket while that rank is inside push, and
 * so promises not to change its weights. A receiver that still sees the ticket after its last read
 * knows that the bytes were whole, with no message and even if the sender's failure is in flight.
 */
#ifndef RF_LEASE_H
#define RF_LEASE_H

#include "memory/memory.h"

#include <stdatomic.h>

#define RF_LEASE_BYTES 8
#define RF_LEASE_REVOKED 0

static inline void rf_lease_set(const rf_mapping *lease, uint64_t ticket)
{
    atomic_store((_Atomic uint64_t *)lease->address, ticket);
    atomic_thread_fence(memory_order_seq_cst); /* before the trainer's next write */
}

static inline bool rf_lease_holds(const rf_mapping *lease, uint64_t ticket)
{
    atomic_thread_fence(memory_order_seq_cst); /* after our reads of the weights */
    return atomic_load((_Atomic uint64_t *)lease->address) == ticket;
}

#endif
