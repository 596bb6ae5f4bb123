#include "base/error.h"
#include "cuda/census.h"
#include "region/registry.h"
#include "usage/host.h"
#include "usage/ledger.h"
#include "usage/nvml.h"

#include <stdlib.h>
#include <unistd.h>

static refit_device_usage own_usage(refit_memory memory)
{
    refit_region_usage regions = rf_registry_measure(memory);
    return (refit_device_usage){.memory = memory,
                                .used = REFIT_UNKNOWN,
                                .total = REFIT_UNKNOWN,
                                .this_process = REFIT_UNKNOWN,
                                .other_processes = REFIT_UNKNOWN,
                                .resident = (int64_t)regions.resident,
                                .offloaded = (int64_t)regions.offloaded,
                                .staging = rf_ledger_read(memory, RF_TAG_STAGING),
                                .pinned = rf_ledger_read(memory, RF_TAG_PINNED),
                                .allocated = REFIT_UNKNOWN,
                                .reserved = REFIT_UNKNOWN,
                                .process_count = REFIT_UNKNOWN};
}

/* In a container NVML may give the host's PIDs, or leave processes out. A process that has a
 * context and does not find itself therefore cannot tell which memory is whose. */
static void attribute(refit_device_usage *usage, bool has_context)
{
    int64_t others = 0;
    bool found = !has_context;
    if (!has_context)
        usage->this_process = 0;
    for (int64_t i = 0; i < usage->process_count; i++) {
        const refit_process_usage *process = &usage->processes[i];
        if (process->pid == getpid()) {
            usage->this_process = process->bytes;
            found = true;
        } else if (others != REFIT_UNKNOWN) {
            others = process->bytes == REFIT_UNKNOWN ? REFIT_UNKNOWN : others + process->bytes;
        }
    }
    if (found && usage->process_count != REFIT_UNKNOWN)
        usage->other_processes = others;
}

refit_status refit_memory_report_take(refit_memory_report *out, refit_error *error)
{
    size_t count = 1 + (size_t)RF_MIN(rf_count_gpus(), REFIT_LAST_CUDA);
    refit_device_usage *devices = calloc(count, sizeof *devices);
    if (!devices)
        return rf_fail_memory(error, "a memory report");
    devices[0] = own_usage(REFIT_HOST);
    rf_host_measure("", &devices[0]);
    for (refit_device_usage *gpu = devices + 1; gpu < devices + count; gpu++) {
        *gpu = own_usage((refit_memory)(gpu - devices));
        bool has_context = rf_gpu_describe(gpu);
        rf_nvml_measure(gpu);
        attribute(gpu, has_context);
    }
    *out = (refit_memory_report){devices, count};
    return REFIT_OK;
}

void refit_memory_report_free(refit_memory_report *report)
{
    for (size_t device = 0; device < report->count; device++)
        free(report->devices[device].processes);
    free(report->devices);
    *report = (refit_memory_report){0};
}
