#include "cuda/stream.h"
#include "region/pinned.h"

#include "base/error.h"

#include <refit/offload.h>
#include <stdlib.h>

/* A fence is used again this many copies later. Joining an older copy then waits for more than it
 * must, but never for less. */
#define FENCES 16

struct refit_stash {
    rf_gpu *gpu;
    rf_pinned memory;
    void *stream;
    void *fork;           /* on the caller's stream, before each copy */
    void *landed[FENCES]; /* on ours, after each copy */
    uint64_t copies;
};

static refit_status open_stash(refit_stash *stash, refit_memory gpu, size_t bytes,
                               refit_error *error)
{
    RF_TRY(rf_gpu_open(gpu, &stash->gpu, error));
    RF_TRY(rf_stream_create(stash->gpu, &stash->stream, error));
    RF_TRY(rf_fence_create(stash->gpu, &stash->fork, error));
    for (int fence = 0; fence < FENCES; fence++)
        RF_TRY(rf_fence_create(stash->gpu, &stash->landed[fence], error));
    return rf_pinned_create(stash->gpu, bytes, &stash->memory, error);
}

refit_status refit_stash_create(refit_memory gpu, size_t bytes, refit_stash **out,
                                refit_error *error)
{
    if (gpu == REFIT_HOST || (unsigned)gpu > REFIT_LAST_CUDA)
        return rf_fail(error, REFIT_INVALID, "activations can be offloaded only from a GPU");
    if (bytes == 0 || bytes > REFIT_MAX_TENSOR_BYTES)
        return rf_fail(error, REFIT_INVALID, "a stash of %zu bytes; it must have 1 to 2^48", bytes);
    refit_stash *stash = calloc(1, sizeof *stash);
    if (!stash)
        return rf_fail_memory(error, "a stash");
    refit_status status = open_stash(stash, gpu, bytes, error);
    if (status == REFIT_OK)
        *out = stash;
    else
        refit_stash_destroy(stash);
    return status;
}

refit_status refit_stash_copy(refit_stash *stash, refit_direction direction, size_t offset,
                              void *data, size_t bytes, void *stream, uint64_t *number,
                              refit_error *error)
{
    const rf_gpu *gpu = stash->gpu;
    if (offset > stash->memory.bytes || bytes > stash->memory.bytes - offset)
        return rf_fail(error, REFIT_INVALID, "%zu bytes at offset %zu do not fit in the stash",
                       bytes, offset);
    uintptr_t ours = stash->memory.address + offset, theirs = (uintptr_t)data;
    bool inwards = direction == REFIT_TO_STASH;
    RF_TRY(rf_fence_set(gpu, stash->fork, stream, error));
    RF_TRY(rf_stream_follow(gpu, stash->stream, stash->fork, error));
    RF_TRY(rf_stream_copy(gpu, stash->stream, inwards ? ours : theirs, inwards ? theirs : ours,
                          bytes, error));
    RF_TRY(rf_fence_set(gpu, stash->landed[stash->copies % FENCES], stash->stream, error));
    *number = stash->copies++;
    return REFIT_OK;
}

refit_status refit_stash_join(refit_stash *stash, uint64_t number, void *stream, refit_error *error)
{
    if (number >= stash->copies)
        return rf_fail(error, REFIT_INVALID, "the stash has made no such copy");
    return rf_stream_follow(stash->gpu, stream, stash->landed[number % FENCES], error);
}

void refit_stash_destroy(refit_stash *stash)
{
    if (stash && stash->gpu) {
        rf_gpu_finish(stash->gpu, NULL); /* a graph may be replaying its copies on any stream */
        rf_pinned_destroy(stash->gpu, &stash->memory);
        for (int fence = 0; fence < FENCES; fence++)
            rf_fence_destroy(stash->gpu, stash->landed[fence]);
        rf_fence_destroy(stash->gpu, stash->fork);
        rf_stream_destroy(stash->gpu, stash->stream);
        rf_gpu_close(stash->gpu);
    }
    free(stash);
}
