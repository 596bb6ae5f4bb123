/* A destination byte may belong to only one element, or what it holds would depend on the order
 * of the copies. */
#ifndef RF_OVERLAP_H
#define RF_OVERLAP_H

#include "layout/layout.h"

/* Fails if a piece overlaps itself, or another that it is not tied to. Views may interleave. */
refit_status rf_layout_check_writable(const rf_layout *layout, refit_error *error);

#endif
