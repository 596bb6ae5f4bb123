/* NCCL, borrowed from the process at run time, and a communicator among the sender ranks. It never
 * blocks: each call starts something, which is then polled. */
#ifndef RF_NCCL_H
#define RF_NCCL_H

#include "cuda/stream.h"

/* Of the libnccl that the process has loaded, or that REFIT_NCCL names; 0 if there is neither. */
uint64_t rf_nccl_version(void);

/* Equal for two ranks that NCCL would take to be on one GPU. */
uint64_t rf_nccl_seat(const rf_gpu *gpu);

/* What the ranks meet by: an ncclUniqueId. */
#define RF_NCCL_KEY_WORDS 16
typedef struct rf_nccl_key {
    uint64_t words[RF_NCCL_KEY_WORDS];
} rf_nccl_key;

/* All zeros is a closed one. */
typedef struct rf_communicator {
    const rf_gpu *gpu;
    void *handle, *stream;
    uint64_t id; /* the same on all the ranks that connected together; 0 if closed */
    bool broken; /* NCCL has failed in this sender, so receivers are told that there is none */
} rf_communicator;

refit_status rf_nccl_make_key(rf_communicator *communicator, const rf_gpu *gpu, rf_nccl_key *key,
                              refit_error *error);

/* Closes the communicator, and starts making it again. */
refit_status rf_communicator_connect(rf_communicator *communicator, const rf_gpu *gpu, uint64_t id,
                                     const rf_nccl_key *key, int rank, int world_size,
                                     refit_error *error);

typedef struct rf_shipment {
    bool sends;
    int peer;
    uintptr_t address;
    uint64_t bytes;
} rf_shipment;

typedef RF_ARRAY(rf_shipment) rf_shipments;

/* Starts them as one group. */
refit_status rf_communicator_exchange(rf_communicator *communicator, const rf_shipments *shipments,
                                      refit_error *error);

refit_status rf_communicator_poll(rf_communicator *communicator, bool *idle, refit_error *error);

/* Aborts whatever is pending. Afterwards NCCL touches none of our memory. */
void rf_communicator_close(rf_communicator *communicator);

#endif
