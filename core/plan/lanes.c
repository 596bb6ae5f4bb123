#include "plan/lanes.h"

#define UNSHARED "sources outside a region go by bucket, and `share` moves them into one"
#define UNMAPPED "the receiver cannot map the sender's GPU"
#define REMOTE "the sender shares no memory with the receiver, so buckets go over "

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

static bool crosses_hosts(rf_lane lane, bool remote)
{
    return remote && rf_lanes[lane].route == REFIT_ROUTE_BUCKET;
}

refit_route rf_lane_route(rf_lane lane, bool remote)
{
    return crosses_hosts(lane, remote) ? REFIT_ROUTE_NETWORK : rf_lanes[lane].route;
}

const char *rf_lane_why(rf_lane lane, bool remote)
{
    if (!crosses_hosts(lane, remote))
        return rf_lanes[lane].why;
    if (lane == RF_LANE_BOUNCE)
        return REMOTE "TCP; NCCL needs one working version of it on both sides";
    return lane == RF_LANE_DEVICE ? REMOTE "NCCL" : REMOTE "TCP";
}

enum {
    NEAR_COST = 0, /* and one more by bucket */
    PEER_COST = 2,
    GATHER_COST = 4,
    ONE_BUS_COST,
    TWO_BUSES_COST,
    NETWORK_COST /* on top of the others */
};

static rf_way mapped_way(const rf_piece *source, rf_lane lane, int cost)
{
    bool direct = source->region != RF_NO_REGION;
    return (rf_way){direct, lane, cost + !direct};
}

static rf_way local_way(const rf_piece *source, const rf_piece *target, rf_access access)
{
    if (source->processor != target->processor)
        return (rf_way){false, source->processor == RF_CPU ? RF_LANE_UPLOAD : RF_LANE_DOWNLOAD,
                        ONE_BUS_COST};
    if (source->processor == RF_CPU)
        return mapped_way(source, RF_LANE_HOST, NEAR_COST);
    if (access >= RF_ACCESS_PEER)
        return mapped_way(source, RF_LANE_DEVICE, access == RF_ACCESS_OWN ? NEAR_COST : PEER_COST);
    /* A relay's stream comes sender by sender, but a loader takes its tensors one by one. */
    if (access == RF_ACCESS_RELAY && !target->delivered)
        return (rf_way){false, RF_LANE_GATHER, GATHER_COST};
    return (rf_way){false, RF_LANE_BOUNCE, TWO_BUSES_COST};
}

rf_way rf_choose_way(const rf_piece *source, const rf_piece *target, rf_reach reach)
{
    rf_way way = local_way(source, target, reach.access);
    return reach.remote ? (rf_way){false, way.lane, way.cost + NETWORK_COST} : way;
}
