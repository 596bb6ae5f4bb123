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

/* Makes a zero-filled region, which takes memory only as it is written. It holds one file
 * descriptor, so put many tensors in one region. */
REFIT_API refit_status refit_region_create(refit_memory memory, size_t bytes, refit_region **out,
                                           refit_error *error);

/* The region's first byte: page-aligned, and fixed for the region's life. */
REFIT_API void *refit_region_data(const refit_region *region);

/* Copies `data` to `offset`. Unlike a plain write, it reports a lack of memory as an error. */
REFIT_API refit_status refit_region_store(refit_region *region, size_t offset, const void *data,
                                          size_t bytes, refit_error *error);

/* Gives back the memory of a range that is no longer needed; its contents become undefined. If the
 * process has forked since the region was made, the memory stays until the region is freed. */
REFIT_API void refit_region_discard(refit_region *region, size_t offset, size_t bytes);

/* Frees the region. No push may be reading it. Accepts NULL. */
REFIT_API void refit_region_destroy(refit_region *region);

#ifdef __cplusplus
}
#endif

#endif
