/* The process's regions, as senders look them up. */
#ifndef RF_REGISTRY_H
#define RF_REGISTRY_H

#include "region/region.h"

/* False when out of memory. */
bool rf_registry_enrol(refit_region *region);
void rf_registry_withdraw(const refit_region *region);

/* Gives the region a new id. Call it when its memory has been replaced, so that no receiver goes
 * on reading the old pages. */
void rf_registry_renew(refit_region *region);

/* Changes with each of the above. */
uint64_t rf_registry_epoch(void);

/* Sets the layout's regions, and each piece's place in them or its detour round them. */
refit_status rf_registry_locate(rf_layout *layout, refit_error *error);

/* A new descriptor for a chunk of the region, or for RF_LEASH; -1 if it is gone. */
int rf_registry_lend(uint64_t id, uint64_t chunk);

/* Of all the regions in that memory. */
refit_region_usage rf_registry_measure(refit_memory memory);

#endif
