/* Sender rank 0's ordering of gather jobs. All ranks must make their NCCL calls in one order, so
 * engines that gather are queued, and those that are waiting go together as the next job. */
#ifndef RF_DISPATCH_H
#define RF_DISPATCH_H

#include "update.h"

/* Starts the next job if the last one has finished on every rank. */
refit_status rf_dispatch_advance(rf_update *update, refit_error *error);

#endif
