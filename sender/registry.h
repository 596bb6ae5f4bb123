/* The process's regions, as senders look them up. region.c keeps them. */
#ifndef RF_REGISTRY_H
#define RF_REGISTRY_H

#include "layout/layout.h"

/* Changes whenever a region is made or destroyed. */
uint64_t rf_registry_epoch(void);

/* Sets the layout's regions, and each piece's place in them. */
refit_status rf_registry_locate(rf_layout *layout, refit_error *error);

/* A new descriptor for the region, or -1 if it is gone. */
int rf_registry_open_handle(uint64_t id);

#endif
