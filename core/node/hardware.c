#include "node/hardware.h"

#include "base/error.h"
#include "base/system.h"
#include "copy/host_executor.h"
#include "memory/host_memory.h"

#define SPIN_SECONDS 0.0005
#define LONGEST_NAP 0.002

refit_status rf_hardware_open(rf_hardware *hardware, refit_error *error)
{
    hardware->memories[RF_CPU] = &rf_host_memory;
    return rf_host_executor_create(rf_best_kernel(), &hardware->executors[RF_CPU], error);
}

static void close_gpu(rf_hardware *hardware)
{
    if (!hardware->gpu)
        return;
    if (hardware->executors[RF_GPU])
        hardware->executors[RF_GPU]->destroy(hardware->executors[RF_GPU]);
    rf_fence_destroy(hardware->gpu, hardware->fence);
    rf_stream_destroy(hardware->gpu, hardware->stream);
    rf_gpu_close(hardware->gpu);
    *hardware = (rf_hardware){.memories[RF_CPU] = hardware->memories[RF_CPU],
                              .executors[RF_CPU] = hardware->executors[RF_CPU]};
}

void rf_hardware_close(rf_hardware *hardware)
{
    close_gpu(hardware);
    if (hardware->executors[RF_CPU])
        hardware->executors[RF_CPU]->destroy(hardware->executors[RF_CPU]);
}

static refit_status open_gpu(rf_hardware *hardware, refit_memory name, refit_error *error)
{
    RF_TRY(rf_gpu_open(name, &hardware->gpu, error));
    hardware->gpu_name = name;
    hardware->memories[RF_GPU] = rf_gpu_memory(hardware->gpu);
    RF_TRY(rf_stream_create(hardware->gpu, &hardware->stream, error));
    RF_TRY(rf_fence_create(hardware->gpu, &hardware->fence, error));
    return rf_gpu_executor_create(hardware->gpu, hardware->stream, &hardware->executors[RF_GPU],
                                  error);
}

refit_status rf_hardware_provide(rf_hardware *hardware, const rf_layout *layout, refit_error *error)
{
    if (layout->gpu == REFIT_HOST || layout->gpu == hardware->gpu_name)
        return REFIT_OK;
    if (hardware->gpu)
        return rf_fail(error, REFIT_INVALID,
                       "the pieces have moved from GPU %d to GPU %d; open this rank again",
                       hardware->gpu_name - REFIT_CUDA, layout->gpu - REFIT_CUDA);
    refit_status status = open_gpu(hardware, layout->gpu, error);
    if (status != REFIT_OK)
        close_gpu(hardware);
    return status;
}

refit_status rf_hardware_check(rf_hardware *hardware, const rf_holdings *holdings,
                               refit_error *error)
{
    RF_TRY(rf_host_check_awake(&holdings->layout, error));
    if (holdings->layout.gpu == REFIT_HOST)
        return REFIT_OK;
    RF_TRY(rf_gpu_check_pieces(hardware->gpu, &holdings->layout,
                               hardware->checked_serial != holdings->serial, error));
    hardware->checked_serial = holdings->serial;
    return REFIT_OK;
}

double rf_hardware_patience(double since)
{
    double waited = rf_now() - since;
    return waited < SPIN_SECONDS ? 0 : RF_MIN(waited / 16, LONGEST_NAP);
}
