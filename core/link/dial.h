/* Opening a link to a sender rank. Nothing here blocks, but for looking up a host's name. */
#ifndef RF_DIAL_H
#define RF_DIAL_H

#include "link/link.h"

/* `told` is where that rank said it listens, or NULL for rank 0. If nobody listens there yet, it
 * succeeds and leaves the link closed. Over TCP it leaves the link dialling at first: call it again
 * whenever the link has been watched, until it no longer is. */
refit_status rf_link_dial(rf_link *link, void *context, rf_endpoint *endpoint, int rank,
                          const rf_contact *told, refit_error *error);

#endif
