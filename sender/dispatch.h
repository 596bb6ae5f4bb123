/* Sender rank 0's ordering of the work that all the ranks do together. They must make their NCCL
 * calls in one order, so engines that gather are queued, and those that are waiting go together as
 * the next job. A stream runs only once, so it starts when every engine is ready for it. */
#ifndef RF_DISPATCH_H
#define RF_DISPATCH_H

#include "update.h"

/* Starts the next job if the last one has finished on every rank. */
refit_status rf_dispatch_advance(rf_update *update, refit_error *error);

#endif
