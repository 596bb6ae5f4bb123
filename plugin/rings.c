#include "rings.h"

#include "collect.h"

#include <string.h>

uint64_t rf_rings_count_shares(const rf_session *session, const rf_origin *origin, int suppliers)
{
    return (uint64_t)RF_MAX(session->offer.receivers, origin->link.remote ? suppliers : 1);
}

/* Asks for a ring in each lane that we use on that rank, with the length of its stream. */
static refit_status ask(rf_session *session, int sender, refit_error *error)
{
    const rf_schedule *schedule = &session->schedule;
    rf_origin *origin = &session->origins.items[sender];
    memset(origin->rings, 0, sizeof origin->rings);
    uint64_t stream_bytes[RF_LANES] = {0};
    RF_EACH (flow, &schedule->flows)
        if (flow->sender == sender)
            stream_bytes[flow->lane] = flow->table.end;
    RF_EACH (leg, &schedule->legs)
        if (leg->source == sender)
            stream_bytes[RF_LANE_GATHER] = schedule->legs.items[schedule->legs.count - 1].end;
    if (memcmp(stream_bytes, (uint64_t[RF_LANES]){0}, sizeof stream_bytes) == 0)
        return REFIT_OK;

    rf_writer fetch = rf_message_start(RF_MSG_FETCH, origin->ticket);
    rf_put_u64(&fetch, rf_rings_count_shares(session, origin, (int)session->origins.count));
    for (int lane = 0; lane < RF_LANES; lane++)
        rf_put_u64(&fetch, stream_bytes[lane]);
    return rf_origin_ask(origin, fetch, RF_MSG_RING, error);
}

static refit_status check_ring(rf_region_name ring, refit_error *error)
{
    bool good = ring.id != 0 && ring.bytes % ((uint64_t)RF_RING_SLOTS * RF_TABLE_ALIGN) == 0;
    return good ? REFIT_OK : rf_fail_malformed(error, "ring");
}

/* Gathered buckets must fit the ring of every rank that they pass through. */
static refit_status agree_on_slot(rf_session *session, rf_ring *relay, refit_error *error)
{
    RF_EACH (leg, &session->schedule.legs) {
        rf_region_name ring = session->origins.items[leg->source].rings[RF_LANE_GATHER];
        RF_TRY(check_ring(ring, error));
        relay->slot = RF_MIN(relay->slot, ring.bytes / RF_RING_SLOTS);
    }
    RF_EACH (leg, &session->schedule.legs)
        leg->slot = relay->slot;
    return REFIT_OK;
}

static refit_status make_mirror(const rf_session *session, rf_processor kind, rf_region_name ring,
                                rf_mapping *mirror, refit_error *error)
{
    if (ring.bytes > RF_RING_SLOTS * RF_MAX_MIRRORED_SLOT)
        return rf_fail_malformed(error, "ring");
    RF_TRY(rf_mapping_create(session->node.hardware.memories[kind], ring.bytes, mirror, error));
    mirror->id = ring.id;
    return REFIT_OK;
}

refit_status rf_rings_map(rf_session *session, rf_flow *flow, rf_region_name ring,
                          refit_error *error)
{
    rf_origin *origin = &session->origins.items[flow->sender];
    rf_processor kind = rf_lanes[flow->lane].ring;
    bool pinned = kind != flow->processor; /* not every GPU can pin read-only pages */
    rf_ring_close(&flow->ring);
    RF_TRY(check_ring(ring, error));
    rf_mapping *mapping = &flow->ring.mapping;
    RF_TRY(origin->link.remote
               ? make_mirror(session, kind, ring, mapping, error)
               : rf_collect_whole(session, origin, kind, ring, pinned, mapping, error));
    RF_TRY(rf_ring_attach(&flow->ring, &session->node.hardware, flow->processor, error));
    return flow->lane == RF_LANE_RELAY ? agree_on_slot(session, &flow->ring, error) : REFIT_OK;
}

refit_status rf_rings_fetch(rf_session *session, refit_error *error)
{
    rf_schedule *schedule = &session->schedule;
    if (schedule->ring_receivers == session->offer.receivers)
        return REFIT_OK;
    schedule->ring_receivers = 0;
    RF_EACH (flow, &schedule->flows)
        rf_ring_close(&flow->ring);
    for (int sender = 0; sender < (int)session->origins.count; sender++)
        RF_TRY(ask(session, sender, error));
    RF_TRY(rf_session_await_replies(session, "asking for rings", error));
    RF_EACH (flow, &schedule->flows)
        if (flow->sender != RF_DIRECT)
            RF_TRY(rf_rings_map(session, flow,
                                session->origins.items[flow->sender].rings[flow->lane], error));
    schedule->ring_receivers = session->offer.receivers;
    return REFIT_OK;
}
