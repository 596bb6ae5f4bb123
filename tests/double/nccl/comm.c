#include "nccl/comm.h"

#include "driver/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ID_PREFIX "nccl-double-"
#define CONFIG_MAGIC 0xcafebeef
#define FIRST_CONFIG_VERSION NCCL_VERSION(2, 14, 0)

static const char *last_error = "";

ncclResult_t dbl_nccl_fail(ncclResult_t result, const char *text)
{
    last_error = text;
    return result;
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    DBL_LOCKED;
    return last_error;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[ncclNumResults] = {
        "no error",
        "unhandled cuda error",
        "unhandled system error",
        "internal error",
        "invalid argument",
        "invalid usage",
        "remote process exited or there was a network error",
        "NCCL operation in progress",
    };
    return result < ncclNumResults ? texts[result] : "unknown result code";
}

static int library_version(void)
{
    return (int)dbl_knob("DOUBLE_NCCL_VERSION", NCCL_VERSION_CODE);
}

ncclResult_t ncclGetVersion(int *version)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    *version = library_version();
    return ncclSuccess;
}

/* Every byte counts, and most follow a zero, so an id that is carried as a string is noticed. */
static void seal(ncclUniqueId *id)
{
    size_t used = strnlen(id->internal, sizeof id->internal - 1) + 1;
    memset(id->internal + used, DBL_POISON, sizeof id->internal - used);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    snprintf(id->internal, sizeof id->internal, ID_PREFIX "%d-%.9f", (int)getpid(), dbl_now());
    seal(id);
    return ncclSuccess;
}

static bool is_whole(const ncclUniqueId *id)
{
    ncclUniqueId sealed = *id;
    seal(&sealed);
    return strncmp(id->internal, ID_PREFIX, strlen(ID_PREFIX)) == 0 &&
           memcmp(&sealed, id, sizeof sealed) == 0;
}

static ncclResult_t check_live(ncclComm_t comm)
{
    return dbl_check(comm, DBL_COMMUNICATOR) == CUDA_SUCCESS ? ncclSuccess : ncclInvalidArgument;
}

static ncclResult_t check_idle(ncclComm_t comm)
{
    DBL_TRY(check_live(comm));
    DBL_RULE(comm->state != ncclInProgress, ncclInvalidArgument,
             "the communicator's last operation is still in progress");
    return ncclSuccess;
}

ncclResult_t dbl_comm_check_ready(ncclComm_t comm)
{
    DBL_TRY(check_idle(comm));
    DBL_RULE(!comm->finalised, ncclInvalidArgument, "the communicator was finalised");
    return comm->state;
}

static ncclResult_t poll_state(ncclComm_t comm)
{
    if (comm->state == ncclInProgress && comm->asked)
        comm->state = comm->resolve(comm);
    comm->asked = true;
    return comm->state;
}

ncclResult_t dbl_comm_begin(ncclComm_t comm, ncclResult_t (*resolve)(ncclComm_t comm))
{
    comm->state = ncclInProgress;
    comm->resolve = resolve;
    comm->asked = false;
    while (comm->blocking && poll_state(comm) == ncclInProgress)
        dbl_pause();
    return comm->state;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    DBL_TRY(check_live(comm));
    *error = poll_state(comm);
    return ncclSuccess;
}

static bool run_meeting(const dbl_work *work)
{
    ncclComm_t comm = (ncclComm_t)work->words[0];
    return !comm->object.live || dbl_mesh_advance(comm);
}

static ncclResult_t resolve_meeting(ncclComm_t comm)
{
    return dbl_advance(comm->last) ? dbl_mesh_verdict(comm) : ncclInProgress;
}

static ncclResult_t read_config(const ncclConfig_t *config, bool *blocking)
{
    DBL_RULE(!config || (config->size >= offsetof(ncclConfig_t, cgaClusterSize) &&
                         config->magic == CONFIG_MAGIC && config->version >= FIRST_CONFIG_VERSION),
             ncclInvalidArgument, "the configuration was not initialised");
    *blocking = dbl_knob("NCCL_COMM_BLOCKING", !config || config->blocking != 0);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    bool blocking;
    DBL_TRY(read_config(config, &blocking));
    DBL_RULE(rank >= 0 && rank < ranks && ranks <= DBL_MAX_RANKS, ncclInvalidArgument,
             "there is no rank %d of %d", rank, ranks);
    DBL_RULE(is_whole(&id), ncclInvalidArgument, "the id is not one from ncclGetUniqueId");
    if (dbl_check_current() != CUDA_SUCCESS)
        return ncclUnhandledCudaError;

    ncclComm_t made = *comm = dbl_create(DBL_COMMUNICATOR, sizeof *made, dbl_current());
    const char *host = getenv("NCCL_HOSTID");
    made->id = id;
    made->blocking = blocking;
    made->self = (dbl_hello){rank, ranks, library_version(), dbl_current()->device, ""};
    snprintf(made->self.host, sizeof made->self.host, "%s", host ? host : "");
    made->state = dbl_mesh_listen(made);
    DBL_TRY(made->state);

    CUstream background = dbl_queue_hidden(dbl_current());
    dbl_enqueue(background,
                (dbl_work){run_meeting, .observable = true, .words = {(uintptr_t)made}});
    made->last = dbl_tail(background);
    return dbl_comm_begin(made, resolve_meeting);
}

static ncclResult_t resolve_finalising(ncclComm_t comm)
{
    return dbl_advance(comm->last) ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    DBL_TRY(dbl_comm_check_ready(comm));
    comm->finalised = true;
    return dbl_comm_begin(comm, resolve_finalising);
}

static void retire(ncclComm_t comm)
{
    free(comm->unlaunched);
    dbl_mesh_close(comm);
    dbl_retire(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    if (!comm)
        return ncclSuccess;
    DBL_TRY(check_idle(comm));
    dbl_finish(comm->last);
    retire(comm);
    return ncclSuccess;
}

/* Its queued work ends when the streams reach it, and moves nothing more. */
ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    DBL_ENTER(DBL_NEEDS_NOTHING);
    if (!comm)
        return ncclSuccess;
    DBL_TRY(check_live(comm));
    retire(comm);
    return ncclSuccess;
}
