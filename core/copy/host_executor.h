/* The executor for host memory: even tiles on a thread pool, with the best kernel for the CPU. */
#ifndef RF_HOST_EXECUTOR_H
#define RF_HOST_EXECUTOR_H

#include "copy/executor.h"
#include "copy/kernel.h"

/* The fastest kernel that this CPU can run. */
rf_kernel *rf_best_kernel(void);

refit_status rf_host_executor_create(rf_kernel *kernel, rf_executor **out, refit_error *error);

#endif
