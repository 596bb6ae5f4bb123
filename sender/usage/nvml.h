/* What NVML, loaded at run time, knows about a GPU's memory. It needs no CUDA context. */
#ifndef RF_NVML_H
#define RF_NVML_H

#include <refit/usage.h>

/* Sets `used`, `total` and `processes` for the GPU with `usage->uuid`, as far as NVML can. */
void rf_nvml_measure(refit_device_usage *usage);

#endif
