/* Moving a batch's bytes. Nothing is sent until its receive is running, so a wrong order of calls
 * hangs. A dead peer is never noticed: its transfers just stay pending. */
#include "nccl/comm.h"

#include "driver/context.h"
#include "driver/stream.h"

#include <stdlib.h>
#include <sys/socket.h>

typedef struct expectation {
    uint64_t bytes, type;
} expectation;

static bool open_channel(dbl_channel *channel)
{
    char knock = 0;
    if (!channel->knocked)
        channel->knocked = send(channel->socket, &knock, 1, MSG_NOSIGNAL) == 1;
    if (!channel->open)
        channel->open = recv(channel->socket, &knock, 1, 0) == 1;
    return channel->knocked && channel->open;
}

bool dbl_batch_connect(dbl_batch *batch)
{
    bool open = true;
    for (int i = 0; i < batch->count; i++)
        open &= open_channel(batch->transfers[i].channel);
    return open;
}

static bool agree(ncclComm_t comm, const dbl_transfer *transfer)
{
    expectation ours = {transfer->span.bytes, transfer->type}, theirs;
    if (!transfer->sends)
        return send(transfer->channel->socket, &ours, sizeof ours, MSG_NOSIGNAL) == sizeof ours;
    if (recv(transfer->channel->socket, &theirs, sizeof theirs, 0) != sizeof theirs)
        return false;
    if (ours.bytes == theirs.bytes && ours.type == theirs.type)
        return true;
    dbl_complain("a send of %zu bytes of type %d met a receive of %zu bytes of type %d",
                 (size_t)ours.bytes, (int)ours.type, (size_t)theirs.bytes, (int)theirs.type);
    comm->state = dbl_nccl_fail(ncclInvalidUsage, "Message truncated");
    return false;
}

static bool is_done(const dbl_transfer *transfer)
{
    return transfer->agreed && transfer->moved == transfer->span.bytes;
}

static void move_some(const dbl_work *work, ncclComm_t comm, dbl_transfer *transfer)
{
    transfer->agreed = transfer->agreed || agree(comm, transfer);
    while (transfer->agreed && !is_done(transfer)) {
        char *alias = dbl_reach(work, transfer->span, transfer->sends ? DBL_READ : DBL_WRITE);
        if (!alias)
            return;
        int socket = transfer->channel->socket;
        size_t left = transfer->span.bytes - transfer->moved;
        ssize_t moved = transfer->sends ? send(socket, alias + transfer->moved, left, MSG_NOSIGNAL)
                                        : recv(socket, alias + transfer->moved, left, 0);
        if (moved <= 0)
            return;
        transfer->moved += (size_t)moved;
    }
}

static bool is_next_on_channel(const dbl_batch *batch, const dbl_transfer *transfer)
{
    for (const dbl_transfer *earlier = batch->transfers; earlier < transfer; earlier++)
        if (earlier->channel == transfer->channel && !is_done(earlier))
            return false;
    return true;
}

static bool run_batch(const dbl_work *work)
{
    dbl_batch *batch = work->owned;
    if (!batch->comm->object.live)
        return true;
    bool done = true;
    for (int i = 0; i < batch->count; i++) {
        dbl_transfer *transfer = &batch->transfers[i];
        if (is_next_on_channel(batch, transfer))
            move_some(work, batch->comm, transfer);
        done &= is_done(transfer);
    }
    return done;
}

/* The batch starts when all its streams have reached it, and holds them all up. */
ncclResult_t dbl_batch_launch(dbl_batch *batch)
{
    CUstream first = batch->transfers[0].stream;
    for (int i = 0; i < batch->count; i++) {
        CUstream stream = batch->transfers[i].stream;
        if (dbl_submit(stream, (dbl_work){0}) != CUDA_SUCCESS) {
            free(batch);
            return ncclUnhandledCudaError;
        }
        dbl_enqueue_wait(first, dbl_tail(stream));
    }
    dbl_enqueue(first,
                (dbl_work){run_batch, batch->comm->last, .observable = true, .owned = batch});
    batch->comm->last = dbl_tail(first);
    for (int i = 0; i < batch->count; i++)
        dbl_enqueue_wait(batch->transfers[i].stream, batch->comm->last);
    return ncclSuccess;
}
