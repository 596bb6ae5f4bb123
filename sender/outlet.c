#include "outlet.h"

#include "base/system.h"
#include "usage/ledger.h"

/* On the host, large enough to keep hand-overs cheap, and small enough to be unpacked from the
 * cache. On a GPU each hand-over switches between two processes, so there they must be rare. */
#define DEFAULT_SLOT_BYTES_PER_CORE (UINT64_C(4) << 20)
/* Over TCP, a longer queue would leave the cache, and its messages would each need fresh pages. */
#define DEFAULT_TCP_SLOT_BYTES (UINT64_C(1) << 20)
static const uint64_t default_staging_bytes[RF_PROCESSORS] = {
    [RF_CPU] = UINT64_C(64) << 20, [RF_GPU] = UINT64_C(512) << 20};

static uint64_t slot_bytes(const rf_outlet *outlet, const rf_supply *supply, uint64_t stream_bytes,
                           uint64_t shares)
{
    const rf_lane_facts *lane = &rf_lanes[outlet->lane];
    bool over_tcp = outlet->mirrored && lane->ring == RF_CPU;
    uint64_t staging =
        supply->bucket_bytes ? 2 * supply->bucket_bytes : default_staging_bytes[lane->ring];
    uint64_t copies = over_tcp ? 2 : 1; /* ZeroMQ's queue may hold as much as the ring */
    uint64_t slot = RF_MIN(staging / shares / copies / RF_RING_SLOTS, stream_bytes);
    if (outlet->mirrored)
        slot = RF_MIN(slot, RF_MAX_MIRRORED_SLOT);
    if (!supply->bucket_bytes && over_tcp)
        slot = RF_MIN(slot, DEFAULT_TCP_SLOT_BYTES);
    uint64_t cores = (uint64_t)RF_MAX(rf_core_count() / supply->node.world_size, 1);
    if (!supply->bucket_bytes && lane->packer == RF_CPU)
        slot = RF_MIN(slot, DEFAULT_SLOT_BYTES_PER_CORE * cores);
    return RF_MAX(slot - slot % RF_TABLE_ALIGN, RF_TABLE_ALIGN);
}

refit_status rf_outlet_open(rf_outlet *outlet, const rf_supply *supply, rf_lane lane,
                            uint64_t stream_bytes, uint64_t shares, bool mirrored,
                            refit_error *error)
{
    const rf_hardware *hardware = &supply->node.hardware;
    const rf_lane_facts *facts = &rf_lanes[lane];
    if (!hardware->executors[facts->packer])
        return rf_fail_malformed(error, "request for a ring");
    outlet->lane = lane;
    outlet->mirrored = mirrored;
    outlet->home = facts->ring == RF_GPU ? hardware->gpu_name : REFIT_HOST;
    uint64_t bytes = RF_RING_SLOTS * slot_bytes(outlet, supply, stream_bytes, shares);
    RF_TRY(rf_mapping_create(hardware->memories[facts->ring], bytes, &outlet->ring.mapping, error));
    rf_ledger_add(outlet->home, RF_TAG_STAGING, (int64_t)bytes);
    return rf_ring_attach(&outlet->ring, hardware, facts->packer, error);
}

void rf_outlet_close(rf_outlet *outlet)
{
    rf_ledger_add(outlet->home, RF_TAG_STAGING, -(int64_t)outlet->ring.mapping.bytes);
    rf_ring_close(&outlet->ring);
    rf_table_free(&outlet->packing);
    *outlet = (rf_outlet){0};
}

static rf_executor *executor_of(const rf_outlet *outlet, const rf_supply *supply)
{
    return supply->node.hardware.executors[rf_lanes[outlet->lane].packer];
}

refit_status rf_outlet_prepare(rf_outlet *outlet, const rf_supply *supply, const rf_claims *claims,
                               refit_error *error)
{
    if (outlet->packing_serial == supply->source.serial)
        return REFIT_OK;
    rf_table_free(&outlet->packing);
    outlet->packing_serial = 0;
    const rf_piece *pieces = supply->node.holdings.layout.pieces.items;
    RF_EACH (claim, claims)
        if (claim->kind == RF_CLAIM_BUCKET && claim->lane == outlet->lane)
            RF_TRY(rf_table_add(&outlet->packing, &claim->box, rf_stream_side(claim->dtype),
                                rf_local_side(&pieces[claim->source]), error));
    rf_executor *executor = executor_of(outlet, supply);
    if (outlet->packing.end > 0)
        RF_TRY(executor->load(executor, &outlet->packing, error));
    outlet->packing_serial = supply->source.serial;
    return REFIT_OK;
}

refit_status rf_outlet_pack(const rf_outlet *outlet, const rf_supply *supply, rf_bucket bucket,
                            bool queued, refit_error *error)
{
    /* A stream that fits in the ring finds it cold, and has no unpacking to leave cores for. */
    bool laps = rf_ring_has_bucket(&outlet->ring, outlet->packing.end, RF_RING_SLOTS);
    rf_run run = {.table = &outlet->packing,
                  .begin = bucket.begin,
                  .end = bucket.end,
                  .to_shift = bucket.shift,
                  .read_soon = laps || outlet->mirrored,
                  .sharers = laps ? supply->node.world_size : (supply->node.world_size + 1) / 2,
                  .queued = queued};
    rf_executor *executor = executor_of(outlet, supply);
    return executor->run(executor, &run, error);
}

static uint64_t stream_of(const rf_outlet *outlet, const rf_supply *supply)
{
    return rf_stream_id(supply->ticket, &outlet->ring, outlet->lane);
}

bool rf_outlet_has_free_slot(const rf_outlet *outlet, const rf_supply *supply, const rf_link *link)
{
    return outlet->filled - rf_link_peer_buckets(link, stream_of(outlet, supply)) < RF_RING_SLOTS;
}

bool rf_outlet_is_wanted(const rf_outlet *outlet, const rf_supply *supply, const rf_link *link)
{
    return rf_outlet_has_free_slot(outlet, supply, link) &&
           (!outlet->mirrored || rf_link_peer_counts(link, stream_of(outlet, supply)));
}

refit_status rf_outlet_ship(const rf_outlet *outlet, rf_crossing crossing, uint64_t bytes,
                            refit_error *error)
{
    if (!outlet->mirrored)
        return REFIT_OK;
    return rf_mirror_send(crossing, &outlet->ring, outlet->lane, outlet->filled, bytes, error);
}

refit_status rf_outlet_publish(rf_outlet *outlet, const rf_supply *supply, rf_link *link,
                               refit_error *error)
{
    return rf_link_count_buckets(link, stream_of(outlet, supply), ++outlet->filled, error);
}
