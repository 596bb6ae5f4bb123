#include "node/nccl.h"

#include "base/error.h"
#include "base/system.h"
#include "copy/hash.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

/* The parts of NCCL's interface that are used here, as they have been since 2.14. A newer library
 * gives the later fields of the config their defaults. */
enum {
    NCCL_SUCCESS = 0,
    NCCL_REMOTE_ERROR = 6,
    NCCL_IN_PROGRESS = 7,
    NCCL_UINT8 = 1,
    NCCL_OLDEST_VERSION = 21400
};

typedef struct nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking, undefined;
} nccl_config;

static struct {
    int (*get_version)(int *version);
    const char *(*get_error_string)(int result);
    int (*get_unique_id)(rf_nccl_key *key);
    int (*init)(void **handle, int world_size, rf_nccl_key key, int rank, nccl_config *config);
    int (*get_async_error)(void *handle, int *result);
    int (*abort)(void *handle);
    int (*group_start)(void), (*group_end)(void);
    int (*send)(void *data, size_t count, int type, int peer, void *handle, void *stream);
    int (*receive)(void *data, size_t count, int type, int peer, void *handle, void *stream);
} nccl;

static pthread_mutex_t load_lock = PTHREAD_MUTEX_INITIALIZER;
static int loaded_version;

/* Loading a copy of our own choice could displace the one that a framework loads later. */
static int load(void)
{
    const rf_symbol symbols[] = {{"ncclGetVersion", &nccl.get_version},
                                 {"ncclGetErrorString", &nccl.get_error_string},
                                 {"ncclGetUniqueId", &nccl.get_unique_id},
                                 {"ncclCommInitRankConfig", &nccl.init},
                                 {"ncclCommGetAsyncError", &nccl.get_async_error},
                                 {"ncclCommAbort", &nccl.abort},
                                 {"ncclGroupStart", &nccl.group_start},
                                 {"ncclGroupEnd", &nccl.group_end},
                                 {"ncclSend", &nccl.send},
                                 {"ncclRecv", &nccl.receive},
                                 {0}};
    const char *path = getenv("REFIT_NCCL");
    void *library = path ? dlopen(path, RTLD_NOW) : dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD);
    if (!rf_find_symbols(library, symbols))
        return 0;
    int version = 0;
    nccl.get_version(&version);
    return version < NCCL_OLDEST_VERSION ? 0 : version;
}

uint64_t rf_nccl_version(void)
{
    pthread_mutex_lock(&load_lock);
    if (loaded_version == 0)
        loaded_version = load();
    int version = loaded_version;
    pthread_mutex_unlock(&load_lock);
    return (uint64_t)version;
}

uint64_t rf_nccl_seat(const rf_gpu *gpu)
{
    uint64_t seat = rf_hash_element(rf_gpu_uuid(gpu)[0], rf_gpu_uuid(gpu)[1]);
    const char *host = getenv("NCCL_HOSTID");
    return rf_hash_text(seat, host ? host : "");
}

static refit_status enter(const rf_communicator *communicator, refit_error *error)
{
    if (!communicator->gpu || rf_nccl_version() == 0 || !rf_gpu_enter(communicator->gpu))
        return rf_fail(error, REFIT_SYSTEM, "this route needs NCCL and a working GPU");
    return REFIT_OK;
}

static refit_status leave(rf_communicator *communicator, int result, const char *doing,
                          refit_error *error)
{
    rf_gpu_leave();
    if (result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS)
        return REFIT_OK;
    if (result == NCCL_REMOTE_ERROR) /* which says nothing against NCCL */
        return rf_fail(error, REFIT_PEER, "another rank left while NCCL was %s", doing);
    communicator->broken = true;
    return rf_fail(error, REFIT_SYSTEM,
                   "NCCL failed while %s: %s; later pushes will go through host memory", doing,
                   nccl.get_error_string(result));
}

void rf_put_meeting(rf_writer *writer, const rf_nccl_meeting *meeting)
{
    rf_put_u64(writer, meeting->id);
    for (int word = 0; word < RF_NCCL_KEY_WORDS; word++)
        rf_put_u64(writer, meeting->key.words[word]);
}

void rf_get_meeting(rf_reader *reader, rf_nccl_meeting *meeting)
{
    meeting->id = (uint64_t)rf_get_int(reader, 1, INT64_MAX);
    for (int word = 0; word < RF_NCCL_KEY_WORDS; word++)
        meeting->key.words[word] = rf_get_u64(reader);
}

refit_status rf_nccl_call_meeting(rf_communicator *communicator, const rf_gpu *gpu,
                                  rf_nccl_meeting *meeting, refit_error *error)
{
    communicator->gpu = gpu;
    meeting->id = rf_random_id();
    RF_TRY(enter(communicator, error));
    return leave(communicator, nccl.get_unique_id(&meeting->key), "starting", error);
}

refit_status rf_communicator_connect(rf_communicator *communicator, const rf_gpu *gpu,
                                     const rf_nccl_meeting *meeting, refit_error *error)
{
    rf_communicator_close(communicator);
    communicator->gpu = gpu;
    if (gpu)
        RF_TRY(rf_stream_create(gpu, &communicator->stream, error));
    RF_TRY(enter(communicator, error));
    communicator->id = meeting->id;
    nccl_config config = {sizeof config, 0xcafebeef, NCCL_OLDEST_VERSION, 0, INT_MIN};
    int result =
        nccl.init(&communicator->handle, meeting->world_size, meeting->key, meeting->rank, &config);
    return leave(communicator, result, "connecting", error);
}

refit_status rf_communicator_exchange(rf_communicator *communicator, const rf_shipments *shipments,
                                      refit_error *error)
{
    RF_TRY(enter(communicator, error));
    int result = nccl.group_start();
    RF_EACH (shipment, shipments)
        if (result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS)
            result = (shipment->sends ? nccl.send : nccl.receive)(
                (void *)shipment->address, shipment->bytes, NCCL_UINT8, shipment->peer,
                communicator->handle, communicator->stream);
    int ended = nccl.group_end();
    bool queued = result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS;
    return leave(communicator, queued ? ended : result, "sending", error);
}

refit_status rf_communicator_poll(rf_communicator *communicator, bool *idle, refit_error *error)
{
    RF_TRY(enter(communicator, error));
    int state = NCCL_IN_PROGRESS, result = nccl.get_async_error(communicator->handle, &state);
    RF_TRY(leave(communicator, result == NCCL_SUCCESS ? state : result, "connecting or sending",
                 error));
    *idle = false;
    if (state == NCCL_IN_PROGRESS) /* the work may not be on the stream yet */
        return REFIT_OK;
    return rf_stream_poll(communicator->gpu, communicator->stream, idle, error);
}

void rf_communicator_close(rf_communicator *communicator)
{
    if (communicator->handle && enter(communicator, NULL) == REFIT_OK) {
        nccl.abort(communicator->handle);
        rf_gpu_leave();
    }
    if (communicator->stream) {
        rf_stream_wait(communicator->gpu, communicator->stream, NULL);
        rf_stream_destroy(communicator->gpu, communicator->stream);
    }
    *communicator = (rf_communicator){.broken = communicator->broken};
}
