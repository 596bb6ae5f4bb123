/* Getting a trainer's memory out of an engine's way. These functions are in librefit_sender. */
#ifndef REFIT_OFFLOAD_H
#define REFIT_OFFLOAD_H

#include <refit/region.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum refit_offload_mode {
    REFIT_SAVE,
    REFIT_UNCHANGED, /* since the last restore, so the copy from then is used if there is one */
    REFIT_DISCARD    /* the contents come back as zeros */
} refit_offload_mode;

/* Frees a region's memory and keeps its addresses. It returns once the memory is free, which
 * includes waiting up to 10 s for receivers to unmap it. Nothing may use the region during the
 * call. A region that is offloaded already is left alone.
 *
 * A GPU region goes to pinned host memory, after all the work queued on its GPU. That memory is
 * kept for the next time. Touching the region is then an illegal address, but a push can send it.
 *
 * A host region goes to a private, unnamed file in `folder`, and stays usable through that file.
 * NULL means $TMPDIR, or else /var/tmp.
 *
 * After a failure nothing is lost, and either function may be called again. */
REFIT_API refit_status refit_region_offload(refit_region *region, refit_offload_mode mode,
                                            const char *folder, refit_error *error);

/* Undoes an offload, if there was one. When it returns, any stream may use the region. */
REFIT_API refit_status refit_region_restore(refit_region *region, refit_error *error);

typedef struct refit_region_usage {
    uint64_t resident;  /* bytes of its device's memory */
    uint64_t offloaded; /* bytes that a restore will take */
} refit_region_usage;

REFIT_API refit_region_usage refit_region_measure(const refit_region *region);

/* A stash is pinned host memory that activations wait in between the forward and backward passes.
 * Its copies run one after another on a stream of its own. After creation nothing allocates or
 * waits on the host, so the calls can be captured in a CUDA graph, provided that the last copy is
 * joined before the capture ends. One thread at a time may use a stash. */
typedef struct refit_stash refit_stash;

typedef enum refit_direction {
    REFIT_TO_STASH,
    REFIT_FROM_STASH
} refit_direction;

REFIT_API refit_status refit_stash_create(refit_memory gpu, size_t bytes, refit_stash **out,
                                          refit_error *error);

/* Queues a copy between `data` on the GPU and `offset` in the stash, after the work that is on
 * `stream` now, and gives its number. `data` must be left alone until the copy is joined. */
REFIT_API refit_status refit_stash_copy(refit_stash *stash, refit_direction direction,
                                        size_t offset, void *data, size_t bytes, void *stream,
                                        uint64_t *number, refit_error *error);

/* Makes the later work on `stream` wait for that copy and all earlier ones. */
REFIT_API refit_status refit_stash_join(refit_stash *stash, uint64_t number, void *stream,
                                        refit_error *error);

/* Waits for the GPU. No graph that uses the stash may be launched afterwards. Accepts NULL. */
REFIT_API void refit_stash_destroy(refit_stash *stash);

#ifdef __cplusplus
}
#endif

#endif
