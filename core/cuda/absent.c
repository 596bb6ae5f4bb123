/* Stands for this whole folder in a build without nvcc. */
#include "base/error.h"
#include "cuda/census.h"

int rf_count_gpus(void)
{
    return 0;
}

refit_status rf_gpu_open(refit_memory name, rf_gpu **out, refit_error *error)
{
    (void)out;
    return rf_fail(error, REFIT_INVALID,
                   "GPU %d cannot be used: librefit was built without CUDA; build it again with "
                   "nvcc on the PATH",
                   name - REFIT_CUDA);
}
