#include "gpus.h"

#include "children.h"
#include "finding.h"
#include "nccl.h"
#include "trial.h"

#include <refit/region.h>
#include <refit/usage.h>
#include <stdio.h>

#define GPU(ordinal) ((refit_memory)(REFIT_CUDA + (ordinal)))
#define GPU_REMEDY                                                                                 \
    "a GPU must be sm_80 or later, with memory to spare, in the default compute mode, and with a " \
    "driver as new as the nvcc that built librefit"
#define PEER_REMEDY                                                                                \
    "refits still work, by gather or through host memory; `nvidia-smi topo -p2p r` shows which "   \
    "GPUs can map one another"
#define NCCL_REMEDY "run this with NCCL_DEBUG=WARN to learn NCCL's reason"

typedef struct census {
    int count;
    char first_name[sizeof(refit_device_usage){0}.name];
} census;

static refit_status take_census(void *state, int index, refit_error *error)
{
    (void)index;
    census *gpus = state;
    refit_memory_report report;
    refit_status status = refit_memory_report_take(&report, error);
    if (status != REFIT_OK)
        return status;
    gpus->count = (int)report.count - 1;
    if (gpus->count > 0)
        snprintf(gpus->first_name, sizeof gpus->first_name, "%s", report.devices[1].name);
    refit_memory_report_free(&report);
    refit_region *region; /* the report gives no reason for having no GPU, but this does */
    return gpus->count > 0 ? REFIT_OK : refit_region_create(GPU(0), 1, &region, error);
}

static void try_peers(int count)
{
    for (int peer = 1; peer < count; peer++) {
        char subject[48];
        snprintf(subject, sizeof subject, "GPU %d to GPU 0: direct", peer);
        trial_run((trial){subject, REFIT_ROUTE_DIRECT, GPU(peer), GPU(0), false, PEER_REMEDY});
    }
}

static void try_nccl_routes(int count, bool has_nccl)
{
    const trial trials[] = {
        {"GPUs: gather", REFIT_ROUTE_GATHER, GPU(1), GPU(0), false, NCCL_REMEDY},
        {"GPUs: network over NCCL", REFIT_ROUTE_NETWORK, GPU(1), GPU(0), true, NCCL_REMEDY}};
    for (size_t index = 0; index < sizeof trials / sizeof *trials; index++)
        if (count > 1 && has_nccl)
            trial_run(trials[index]);
        else
            print_finding(VERDICT_NOTE, trials[index].subject, "not tried, since that needs %s",
                          has_nccl ? "two GPUs" : "NCCL");
}

void examine_gpus(void)
{
    bool has_nccl = find_nccl();
    census gpus = {0};
    refit_error error;
    if (!run_children(take_census, 1, &gpus, sizeof gpus, &error)) {
        print_finding(VERDICT_NOTE, "GPUs", "none: %s", error.message);
        return;
    }
    print_finding(VERDICT_OK, "GPUs", "%d visible; GPU 0 is %s", gpus.count, gpus.first_name);
    trial_run((trial){"GPU 0: direct", REFIT_ROUTE_DIRECT, GPU(0), GPU(0), false, GPU_REMEDY});
    trial_run((trial){"GPU 0: bucket", REFIT_ROUTE_BUCKET, GPU(0), GPU(0), false, GPU_REMEDY});
    trial_run(
        (trial){"GPU 0: network over TCP", REFIT_ROUTE_NETWORK, GPU(0), GPU(0), false, GPU_REMEDY});
    try_peers(gpus.count);
    try_nccl_routes(gpus.count, has_nccl);
}
