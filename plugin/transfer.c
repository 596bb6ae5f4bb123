#include "transfer.h"

#include "base/system.h"
#include "memory/lease.h"

#define PULSE_SECONDS 0.02

static rf_origin *origin_of(const rf_session *session, const rf_flow *flow)
{
    return &session->origins.items[flow->sender];
}

static uint64_t stream_of(const rf_session *session, const rf_flow *flow)
{
    return rf_stream_id(origin_of(session, flow)->ticket, &flow->ring, flow->lane);
}

refit_status rf_transfer_free_slot(const rf_session *session, const rf_flow *flow, uint64_t bucket,
                                   refit_error *error)
{
    return rf_link_count_buckets(&origin_of(session, flow)->link, stream_of(session, flow),
                                 bucket + 1, error);
}

refit_status rf_transfer_write(rf_session *session, rf_processor processor, const rf_run *run,
                               refit_error *error)
{
    rf_node *node = &session->node;
    rf_offer *offer = &session->offer;
    rf_executor *executor = node->hardware.executors[processor];
    RF_TRY(executor->run(executor, run, error));
    offer->done_bytes +=
        rf_table_bytes_before(run->table, run->end) - rf_table_bytes_before(run->table, run->begin);
    if (node->hooks.progress)
        node->hooks.progress(node->hooks.context, offer->done_bytes, session->schedule.bytes);
    rf_node_progress(node);
    return rf_now() - offer->pulsed_at > PULSE_SECONDS ? rf_session_pulse(session, error)
                                                       : REFIT_OK;
}

/* Runs the flow from where it stands to `run.end`, or to its limit if that comes first. */
static refit_status advance(rf_session *session, rf_flow *flow, rf_run run, refit_error *error)
{
    run.table = &flow->table;
    run.begin = flow->position;
    run.end = flow->position = RF_MIN(run.end, flow->limit);
    return rf_transfer_write(session, flow->processor, &run, error);
}

static refit_status unpack_bucket(rf_session *session, rf_flow *flow, rf_run run,
                                  refit_error *error)
{
    uint64_t number = flow->position / flow->ring.slot;
    rf_bucket bucket = rf_ring_bucket(&flow->ring, flow->table.end, number);
    run.end = bucket.end;
    run.from_shift = bucket.shift;
    run.sharers = session->offer.receivers;
    session->offer.buckets += flow->position == bucket.begin;
    RF_TRY(advance(session, flow, run, error));
    if (flow->position < bucket.end ||
        !rf_ring_has_bucket(&flow->ring, flow->table.end, number + RF_RING_SLOTS))
        return REFIT_OK; /* the slot is still in use, or is not needed again */
    return rf_transfer_free_slot(session, flow, number, error);
}

/* A direct table is run in slices, so that failures and Ctrl-C are seen within milliseconds. */
static refit_status copy_slice(rf_session *session, rf_flow *flow, rf_run run, refit_error *error)
{
    run.end = flow->position + session->node.hardware.executors[flow->processor]->slice_bytes;
    /* Twice this receiver's share of the cores, so that none idles when two receivers start on
     * one core or finish apart. */
    run.sharers = (session->offer.receivers + 1) / 2;
    return advance(session, flow, run, error);
}

static bool has_bucket(const rf_session *session, const rf_flow *flow)
{
    return flow->position / flow->ring.slot <
           rf_link_peer_buckets(&origin_of(session, flow)->link, stream_of(session, flow));
}

/* A flow that has not reached its limit, or NULL. Rings that have a bucket come first, and take
 * turns, so that all the senders keep packing. */
static rf_flow *next_flow(const rf_session *session, size_t *turn)
{
    const rf_schedule *schedule = &session->schedule;
    rf_flow *other = NULL;
    for (size_t tries = 0; tries < schedule->flows.count; tries++) {
        rf_flow *flow = &schedule->flows.items[(*turn)++ % schedule->flows.count];
        if (flow->position >= flow->limit)
            continue;
        if (flow->sender != RF_DIRECT && has_bucket(session, flow))
            return flow;
        if (!other || flow->sender == RF_DIRECT)
            other = flow;
    }
    return other;
}

/* Runs every flow to its limit. `like` has what the runs have in common. */
static refit_status drain(rf_session *session, rf_run like, refit_error *error)
{
    size_t turn = (size_t)session->offer.seat;
    for (rf_flow *flow; (flow = next_flow(session, &turn));) {
        double wait = 0;
        if (flow->sender == RF_DIRECT)
            RF_TRY(copy_slice(session, flow, like, error));
        else if (has_bucket(session, flow))
            RF_TRY(unpack_bucket(session, flow, like, error));
        else
            wait = rf_node_tick(&session->node);
        RF_TRY(rf_session_pump(session, wait, "waiting for buckets", error));
    }
    return REFIT_OK;
}

refit_status rf_transfer_in_place(rf_session *session, refit_error *error)
{
    RF_EACH (flow, &session->schedule.flows) {
        flow->position = 0;
        flow->limit = flow->in_place_end;
        if (flow->sender != RF_DIRECT &&
            origin_of(session, flow)->link.remote) /* ask for the first */
            RF_TRY(rf_link_count_buckets(&origin_of(session, flow)->link, stream_of(session, flow),
                                         0, error));
    }
    return drain(session, (rf_run){0}, error);
}

refit_status rf_transfer_parcel(rf_session *session, size_t parcel, void *data, refit_error *error)
{
    rf_schedule *schedule = &session->schedule;
    const rf_parcel *parcels = schedule->parcels.items;
    for (size_t i = parcel ? parcels[parcel - 1].stops_end : 0; i < parcels[parcel].stops_end; i++)
        schedule->flows.items[schedule->stops.items[i].flow].limit = schedule->stops.items[i].end;
    return drain(session, (rf_run){.to_shift = (uintptr_t)data, .read_soon = true}, error);
}

void rf_transfer_abandon(rf_session *session)
{
    RF_EACH (origin, &session->origins)
        rf_link_abandon(&origin->link, origin->ticket);
}

/* A sender that has left the push has sent the reason, so wait a moment for that. */
static refit_status explain_departure(rf_session *session, const rf_origin *origin,
                                      refit_error *error)
{
    double give_up_at = rf_now() + 0.5;
    RF_AWAIT(session, rf_now() > give_up_at, "writing", error);
    return rf_fail(error, REFIT_PEER, "sender rank %td left the update before it was read",
                   origin - session->origins.items);
}

/* What came from another host was read by the sender itself, inside its push. */
static bool is_still_pushing(const rf_origin *origin)
{
    return !rf_link_hung_up(&origin->link) &&
           (origin->link.remote || rf_lease_holds(&origin->lease, origin->ticket));
}

refit_status rf_transfer_check_senders(rf_session *session, refit_error *error)
{
    if (rf_endpoint_is_tcp(&session->node.endpoint)) /* with no lease, only a message would tell */
        RF_TRY(rf_session_pump(session, 0, "writing", error));
    RF_EACH (origin, &session->origins)
        if (!is_still_pushing(origin))
            return explain_departure(session, origin, error);
    return REFIT_OK;
}

uint64_t rf_transfer_staging_bytes(const rf_session *session)
{
    uint64_t bytes = 0;
    RF_EACH (flow, &session->schedule.flows)
        bytes += flow->ring.mapping.bytes;
    return bytes;
}
