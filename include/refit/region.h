/* Regions: memory that receivers can map. A piece that lies inside a region takes the direct
 * route. These functions are in librefit_sender, and any thread may call them.
 *
 * A host region is shared memory: a forked child sees later writes to it, not a snapshot. */
#ifndef REFIT_REGION_H
#define REFIT_REGION_H

#include <refit/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct refit_region refit_region;

/* Makes a zero-filled region. On the host it takes memory only as it is written. It holds up to
 * three file descriptors, so put many tensors in one region. */
REFIT_API refit_status refit_region_create(refit_memory memory, size_t bytes, refit_region **out,
                                           refit_error *error);

/* The same, but on a GPU too it takes memory only as it is filled, 128 MiB at a time. There a range
 * must not be touched before `refit_region_store` has filled it. */
REFIT_API refit_status refit_region_reserve(refit_memory memory, size_t bytes, refit_region **out,
                                            refit_error *error);

/* The region's first byte: page-aligned, and fixed for the region's life. */
REFIT_API void *refit_region_data(const refit_region *region);

/* Copies `data` to `offset`. Unlike a plain write, it reports a lack of memory as an error.
 * For a GPU region `data` may be on the host or on that GPU, and all of the GPU's queued work
 * finishes first. */
REFIT_API refit_status refit_region_store(refit_region *region, size_t offset, const void *data,
                                          size_t bytes, refit_error *error);

/* Gives back the memory of a range that is no longer needed; its contents become undefined, and on
 * a GPU it must be stored again before it is touched. Only whole pages go back, or on a GPU whole
 * steps of 128 MiB. If the process has forked since a host region was made, the memory stays until
 * the region is freed. */
REFIT_API void refit_region_discard(refit_region *region, size_t offset, size_t bytes);

/* Frees the region. No push may be reading it. Accepts NULL. */
REFIT_API void refit_region_destroy(refit_region *region);

#ifdef __cplusplus
}
#endif

#endif
