/* Communicators. Ranks talk over Unix sockets, under the driver's lock. */
#ifndef DBL_COMM_H
#define DBL_COMM_H

#include "driver/queue.h"

#include <nccl.h>

enum {
    DBL_MAX_RANKS = 32,
    DBL_MAX_TRANSFERS = 256 /* in one group */
};

/* What the ranks tell one another as they meet. */
typedef struct dbl_hello {
    int rank, ranks, version, device;
    char host[64];
} dbl_hello;

/* One direction between two ranks. */
typedef struct dbl_channel {
    int socket;
    bool knocked, open; /* it opens on first use, once both ends have knocked */
} dbl_channel;

typedef struct dbl_transfer {
    dbl_channel *channel;
    bool sends;
    dbl_span span;
    ncclDataType_t type;
    CUstream stream;
    bool agreed; /* the receiver has said what it expects */
    size_t moved;
} dbl_transfer;

/* The transfers of one group, which run together. */
typedef struct dbl_batch {
    ncclComm_t comm;
    int count;
    dbl_transfer transfers[DBL_MAX_TRANSFERS];
} dbl_batch;

struct ncclComm {
    dbl_object object;
    ncclUniqueId id;
    bool blocking, finalised;
    ncclResult_t state;
    /* While the state is ncclInProgress, this says what it has come to. */
    ncclResult_t (*resolve)(ncclComm_t comm);
    bool asked; /* since the state became ncclInProgress */
    dbl_batch *unlaunched;
    dbl_mark last; /* of its work; a communicator runs one batch at a time */

    dbl_hello self, peers[DBL_MAX_RANKS];
    int listener, greeted, stranger; /* a stranger has been accepted, but not read */
    dbl_channel to[DBL_MAX_RANKS], from[DBL_MAX_RANKS];
};

/* Sets the text of ncclGetLastError, and returns the result. */
ncclResult_t dbl_nccl_fail(ncclResult_t result, const char *text);

/* It is a broken rule to use a communicator that is busy or finalised. Returns its error. */
ncclResult_t dbl_comm_check_ready(ncclComm_t comm);

/* Starts an operation that `resolve` ends. Only a blocking communicator waits for that. */
ncclResult_t dbl_comm_begin(ncclComm_t comm, ncclResult_t (*resolve)(ncclComm_t comm));

ncclResult_t dbl_mesh_listen(ncclComm_t comm);

/* Goes on meeting the other ranks, without waiting. Returns whether all have been met. */
bool dbl_mesh_advance(ncclComm_t comm);

/* Whether ranks that have all met may work together. */
ncclResult_t dbl_mesh_verdict(ncclComm_t comm);

void dbl_mesh_close(ncclComm_t comm);

/* Goes on opening the batch's channels, without waiting. Returns whether all are open. */
bool dbl_batch_connect(dbl_batch *batch);

/* Puts the batch on its streams, which then own it. */
ncclResult_t dbl_batch_launch(dbl_batch *batch);

#endif
