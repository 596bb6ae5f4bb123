/* The process's regions, as senders look them up. */
#ifndef RF_REGISTRY_H
#define RF_REGISTRY_H

#include "cuda/stream.h"
#include "leash.h"

#include <refit/region.h>

struct refit_region {
    refit_memory name;
    rf_gpu *gpu; /* NULL on the host */
    rf_mapping mapping;
    uint64_t fork_count; /* when its memory was made */
    rf_leash leash;
};

/* False when out of memory. */
bool rf_registry_enrol(refit_region *region);
void rf_registry_withdraw(const refit_region *region);

/* Gives the region a new id. Call it when its memory has been replaced, so that no receiver goes
 * on reading the old pages. */
void rf_registry_renew(refit_region *region);

/* Changes with each of the above. */
uint64_t rf_registry_epoch(void);

/* Sets the layout's regions, and each piece's place in them. */
refit_status rf_registry_locate(rf_layout *layout, refit_error *error);

/* A new descriptor for a chunk of the region, or for RF_LEASH; -1 if it is gone. */
int rf_registry_lend(uint64_t id, uint64_t chunk);

static inline bool rf_region_holds(const refit_region *region, uint64_t offset, uint64_t bytes)
{
    return offset <= region->mapping.bytes && bytes <= region->mapping.bytes - offset;
}

#endif
