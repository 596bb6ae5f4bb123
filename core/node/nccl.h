/* NCCL, borrowed from the process at run time, and communicators. Nothing
 * blocks: each call starts something, which is then polled. */
#ifndef RF_NCCL_H
#define RF_NCCL_H

#include "cuda/stream.h"
#include "wire/wire.h"

/* Of the libnccl that the process has loaded, or that REFIT_NCCL names; 0 if there is neither. */
uint64_t rf_nccl_version(void);

/* Equal for two ranks that NCCL would take to be on one GPU. */
uint64_t rf_nccl_seat(const rf_gpu *gpu);

/* What the ranks meet by: an ncclUniqueId. */
#define RF_NCCL_KEY_WORDS 16
typedef struct rf_nccl_key {
    uint64_t words[RF_NCCL_KEY_WORDS];
} rf_nccl_key;

typedef struct rf_nccl_meeting {
    uint64_t id;
    rf_nccl_key key;
    int rank, world_size;
} rf_nccl_meeting;

/* These two carry the id and the key. */
void rf_put_meeting(rf_writer *writer, const rf_nccl_meeting *meeting);
void rf_get_meeting(rf_reader *reader, rf_nccl_meeting *meeting);

/* All zeros is a closed one. */
typedef struct rf_communicator {
    const rf_gpu *gpu;
    void *handle, *stream;
    uint64_t id;     /* the same on all the ranks that connected together; 0 if closed */
    bool has_worked; /* a transfer has finished on it */
    bool broken;     /* NCCL has failed here, and is not to be tried again */
} rf_communicator;

/* Sets the meeting's id and key. */
refit_status rf_nccl_call_meeting(rf_communicator *communicator, const rf_gpu *gpu,
                                  rf_nccl_meeting *meeting, refit_error *error);

/* Closes the communicator, and starts making it again. */
refit_status rf_communicator_connect(rf_communicator *communicator, const rf_gpu *gpu,
                                     const rf_nccl_meeting *meeting, refit_error *error);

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
