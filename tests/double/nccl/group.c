/* Collecting a thread's sends and receives into a batch. */
#include "nccl/comm.h"

#include "driver/context.h"
#include "driver/stream.h"

#include <stdlib.h>

static _Thread_local struct {
    int depth;
    ncclResult_t failure;
    dbl_batch *batch;
} group;

/* The batch is on no stream until the caller has seen this succeed. */
static ncclResult_t resolve_launch(ncclComm_t comm)
{
    dbl_batch *batch = comm->unlaunched;
    if (!dbl_batch_connect(batch))
        return ncclInProgress;
    comm->unlaunched = NULL;
    return dbl_batch_launch(batch);
}

static ncclResult_t end_group(ncclResult_t failure)
{
    if (group.failure == ncclSuccess)
        group.failure = failure;
    if (--group.depth > 0)
        return failure;
    dbl_batch *batch = group.batch;
    failure = group.failure;
    group.batch = NULL;
    group.failure = ncclSuccess;
    if (!batch || failure != ncclSuccess) {
        free(batch);
        return failure;
    }
    batch->comm->unlaunched = batch;
    dbl_batch_connect(batch);
    return dbl_comm_begin(batch->comm, resolve_launch);
}

ncclResult_t ncclGroupStart(void)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    group.depth++;
    return ncclSuccess;
}

/* Even an injected failure ends the group. */
ncclResult_t ncclGroupEnd(void)
{
    DBL_LOCKED;
    ncclResult_t injected = dbl_enter(__func__, DBL_NEEDS_NOTHING);
    DBL_RULE(group.depth > 0, ncclInvalidUsage, "no group has been started");
    return end_group(injected);
}

static size_t size_of(ncclDataType_t type)
{
    switch (type) {
    case ncclFloat16:
    case ncclBfloat16:
        return 2;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32:
        return 4;
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64:
        return 8;
    default:
        return 1;
    }
}

static ncclResult_t add(ncclComm_t comm, int peer, dbl_transfer transfer)
{
    DBL_TRY(dbl_comm_check_ready(comm));
    DBL_RULE(peer >= 0 && peer < comm->self.ranks, ncclInvalidArgument, "there is no rank %d",
             peer);
    if (dbl_stream_find(transfer.stream, &transfer.stream) != CUDA_SUCCESS)
        return ncclUnhandledCudaError;
    DBL_RULE(transfer.stream->object.context == comm->object.context, ncclInvalidArgument,
             "the stream is not on the communicator's device");
    DBL_RULE(!transfer.stream->capture, ncclInvalidUsage, "the double cannot capture NCCL calls");
    if (!group.batch) {
        group.batch = dbl_allocate(sizeof *group.batch);
        group.batch->comm = comm;
    }
    DBL_RULE(group.batch->comm == comm && group.batch->count < DBL_MAX_TRANSFERS, ncclInvalidUsage,
             "the double's groups hold one communicator and %d calls", DBL_MAX_TRANSFERS);
    transfer.channel = transfer.sends ? &comm->to[peer] : &comm->from[peer];
    group.batch->transfers[group.batch->count++] = transfer;
    return ncclSuccess;
}

/* Each call is a group of its own, inside any that is open. */
static ncclResult_t post(const char *function, ncclComm_t comm, int peer, dbl_transfer transfer)
{
    DBL_LOCKED;
    ncclResult_t injected = dbl_enter(function, DBL_NEEDS_NOTHING);
    group.depth++;
    return end_group(injected != ncclSuccess ? injected : add(comm, peer, transfer));
}

ncclResult_t ncclSend(const void *buff, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    dbl_span span = {(uintptr_t)buff, count * size_of(type)};
    return post(__func__, comm, peer,
                (dbl_transfer){.sends = true, .span = span, .type = type, .stream = stream});
}

ncclResult_t ncclRecv(void *buff, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    dbl_span span = {(uintptr_t)buff, count * size_of(type)};
    return post(__func__, comm, peer, (dbl_transfer){.span = span, .type = type, .stream = stream});
}
