#include "plan/lanes.h"

#define UNSHARED "sources outside a region go by bucket, and `share` moves them into one"
#define UNMAPPED "the receiver cannot map the sender's GPU"

const rf_lane_facts rf_lanes[RF_LANES] = {
    [RF_LANE_HOST] = {RF_CPU, RF_CPU, RF_CPU, REFIT_ROUTE_BUCKET, UNSHARED},
    [RF_LANE_UPLOAD] = {RF_CPU, RF_CPU, RF_GPU, REFIT_ROUTE_BUCKET,
                        "host memory goes to a GPU by bucket"},
    [RF_LANE_DOWNLOAD] = {RF_GPU, RF_CPU, RF_CPU, REFIT_ROUTE_BUCKET,
                          "GPU memory goes to the host by bucket"},
    [RF_LANE_DEVICE] = {RF_GPU, RF_GPU, RF_GPU, REFIT_ROUTE_BUCKET, UNSHARED},
    [RF_LANE_BOUNCE] =
        {RF_GPU, RF_CPU, RF_GPU, REFIT_ROUTE_BUCKET,
         UNMAPPED
         ", so buckets pass through host memory; `gather` needs pieces in place, a sender rank on "
         "the receiver's GPU, and one working NCCL version in all the sender ranks"},
    [RF_LANE_GATHER] = {RF_GPU, RF_GPU, RF_GPU, REFIT_ROUTE_GATHER, UNMAPPED},
    [RF_LANE_RELAY] = {RF_GPU, RF_GPU, RF_GPU, REFIT_ROUTE_GATHER, UNMAPPED},
};

enum {
    NEAR_COST = 0, /* and one more by bucket */
    PEER_COST = 2,
    GATHER_COST = 4,
    ONE_BUS_COST,
    TWO_BUSES_COST
};

static rf_way mapped_way(const rf_piece *source, rf_lane lane, int cost)
{
    bool direct = source->region != RF_NO_REGION;
    return (rf_way){direct, lane, cost + !direct};
}

rf_way rf_choose_way(const rf_piece *source, const rf_piece *target, rf_reach reach)
{
    if (source->processor != target->processor)
        return (rf_way){false, source->processor == RF_CPU ? RF_LANE_UPLOAD : RF_LANE_DOWNLOAD,
                        ONE_BUS_COST};
    if (source->processor == RF_CPU)
        return mapped_way(source, RF_LANE_HOST, NEAR_COST);
    if (reach >= RF_REACH_PEER)
        return mapped_way(source, RF_LANE_DEVICE, reach == RF_REACH_OWN ? NEAR_COST : PEER_COST);
    /* A relay's stream comes sender by sender, but a loader takes its tensors one by one. */
    if (reach == RF_REACH_NCCL && !target->delivered)
        return (rf_way){false, RF_LANE_GATHER, GATHER_COST};
    return (rf_way){false, RF_LANE_BOUNCE, TWO_BUSES_COST};
}
