/* The network route. A receiver on another host cannot map a ring, so it keeps a mirror of it, and
 * the sender copies each bucket across before announcing it: a host ring's in encrypted messages,
 * and a GPU ring's over NCCL. All else is as on one host.
 *
 * An NCCL transfer is awaited on both sides, so each has only one at a time. Every send that a
 * receiver hears of is therefore running, and no order among them can deadlock. */
#ifndef RF_MIRROR_H
#define RF_MIRROR_H

#include "node/nccl.h"
#include "node/node.h"
#include "node/ring.h"

#define RF_MAX_MIRRORED_SLOT (UINT64_C(1) << 30)

/* One side's way to the other. */
typedef struct rf_crossing {
    rf_node *node;
    rf_link *link;
    uint64_t ticket;
    rf_communicator *communicator; /* it is closed if a transfer fails */
    int peer;                      /* the other side's rank in it */
} rf_crossing;

/* What RF_MSG_CARGO says: which bytes of which ring follow. */
typedef struct rf_cargo {
    rf_lane lane;
    uint64_t ring_id, offset, bytes;
} rf_cargo;

/* Sends the first `bytes` of a bucket's slot. */
refit_status rf_mirror_send(rf_crossing crossing, const rf_ring *ring, rf_lane lane,
                            uint64_t bucket, uint64_t bytes, refit_error *error);

rf_cargo rf_get_cargo(rf_reader *body);

/* Puts the cargo in the mirror of its ring. `body` is what is left of the message. */
refit_status rf_mirror_receive(rf_crossing crossing, const rf_ring *ring, rf_cargo cargo,
                               const rf_reader *body, refit_error *error);

#endif
