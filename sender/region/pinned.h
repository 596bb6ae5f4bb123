/* Private host memory of exact size, which a GPU copies to and from at the full rate of its link.
 */
#ifndef RF_PINNED_H
#define RF_PINNED_H

#include "cuda/gpu.h"

/* All zeros is none. */
typedef struct rf_pinned {
    uintptr_t address, on_gpu;
    uint64_t bytes;
} rf_pinned;

refit_status rf_pinned_create(const rf_gpu *gpu, uint64_t bytes, rf_pinned *out,
                              refit_error *error);
void rf_pinned_destroy(const rf_gpu *gpu, rf_pinned *pinned);

#endif
