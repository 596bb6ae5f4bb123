#ifndef TEST_KERNELS_H
#define TEST_KERNELS_H

#include "copy/host_executor.h"

#define MAX_KERNELS 3

/* Lists the kernels that this CPU can run, and returns how many there are. */
static inline int runnable_kernels(rf_kernel *kernels[MAX_KERNELS])
{
    int count = 0;
    kernels[count++] = rf_kernel_portable;
#ifdef __x86_64__
    if (rf_best_kernel() != rf_kernel_portable)
        kernels[count++] = rf_kernel_avx2;
    if (rf_best_kernel() == rf_kernel_avx512)
        kernels[count++] = rf_kernel_avx512;
#endif
    return count;
}

#endif
