/* What one rank copies with: the CPU, and the GPU of its pieces once it has any there. All zeros is
 * closed. */
#ifndef RF_HARDWARE_H
#define RF_HARDWARE_H

#include "cuda/stream.h"
#include "layout/holdings.h"

typedef struct rf_hardware {
    const rf_memory *memories[RF_PROCESSORS];
    rf_executor *executors[RF_PROCESSORS];

    refit_memory gpu_name; /* REFIT_HOST until there is a GPU */
    rf_gpu *gpu;
    void *stream;            /* the GPU executor's */
    void *fence;             /* for waiting on the caller's stream */
    uint64_t checked_serial; /* of the last holdings that were found to be on that GPU */
} rf_hardware;

/* Close it even after a failure. */
refit_status rf_hardware_open(rf_hardware *hardware, refit_error *error);
void rf_hardware_close(rf_hardware *hardware);

/* Opens the layout's GPU, if it has one that is not open yet. */
refit_status rf_hardware_provide(rf_hardware *hardware, const rf_layout *layout,
                                 refit_error *error);

/* Fails if the memory of the pieces is not there to be touched. */
refit_status rf_hardware_check(rf_hardware *hardware, const rf_holdings *holdings,
                               refit_error *error);

/* How long to sleep before asking a GPU again about work that began at `since`. */
double rf_hardware_patience(double since);

#endif
