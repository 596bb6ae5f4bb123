/* Primary contexts, and each thread's stack of current ones. */
#ifndef DBL_CONTEXT_H
#define DBL_CONTEXT_H

#include "driver/space.h"

struct CUctx_st {
    int device, retains;
    CUresult sticky; /* once set, it fails all later work */
    CUstream legacy;
    dbl_backing *overhead; /* shows this process to NVML */
};

/* NULL if there is none. */
CUcontext dbl_current(void);

/* A context must be current and alive. Returns its sticky error. */
CUresult dbl_check_current(void);

#endif
