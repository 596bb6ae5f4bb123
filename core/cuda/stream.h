/* Streams, and fences that mark a point in one. A stream may be ours or the caller's; NULL is the
 * default stream. */
#ifndef RF_STREAM_H
#define RF_STREAM_H

#include "cuda/gpu.h"

/* The stream does not wait for the default one. */
RF_NEEDS_GPU refit_status rf_stream_create(const rf_gpu *gpu, void **out, refit_error *error);
/* Accepts NULL. */
RF_NEEDS_GPU void rf_stream_destroy(const rf_gpu *gpu, void *stream);

/* Either side may be on the host or on the GPU. */
RF_NEEDS_GPU refit_status rf_stream_copy(const rf_gpu *gpu, void *stream, uintptr_t to,
                                         uintptr_t from, uint64_t bytes, refit_error *error);
RF_NEEDS_GPU refit_status rf_stream_zero(const rf_gpu *gpu, void *stream, uintptr_t address,
                                         uint64_t bytes, refit_error *error);

/* Holds the stream's later work until the fence, as it was last set, has been passed. */
RF_NEEDS_GPU refit_status rf_stream_follow(const rf_gpu *gpu, void *stream, void *fence,
                                           refit_error *error);

RF_NEEDS_GPU refit_status rf_stream_poll(const rf_gpu *gpu, void *stream, bool *idle,
                                         refit_error *error);
RF_NEEDS_GPU refit_status rf_stream_wait(const rf_gpu *gpu, void *stream, refit_error *error);

RF_NEEDS_GPU refit_status rf_fence_create(const rf_gpu *gpu, void **out, refit_error *error);
/* Accepts NULL. */
RF_NEEDS_GPU void rf_fence_destroy(const rf_gpu *gpu, void *fence);

/* Puts the fence after all the work that is on the stream now. */
RF_NEEDS_GPU refit_status rf_fence_set(const rf_gpu *gpu, void *fence, void *stream,
                                       refit_error *error);
RF_NEEDS_GPU refit_status rf_fence_poll(const rf_gpu *gpu, void *fence, bool *passed,
                                        refit_error *error);
RF_NEEDS_GPU refit_status rf_fence_wait(const rf_gpu *gpu, void *fence, refit_error *error);

#endif
