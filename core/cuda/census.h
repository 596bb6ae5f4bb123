/* Looking at the GPUs without making a context on any, which would cost hundreds of MiB. */
#ifndef RF_CENSUS_H
#define RF_CENSUS_H

#include "cuda/gpu.h"

#include <refit/usage.h>

/* Those that this process sees; 0 without a driver. */
int rf_count_gpus(void);

/* Sets the name and UUID of the GPU `usage->memory`, and returns whether this process has a context
 * there. If it has, also sets `used` and `total`. */
RF_NEEDS_GPU bool rf_gpu_describe(refit_device_usage *usage);

#endif
