#include "transfer.h"

#include "base/system.h"
#include "memory/lease.h"
#include "memory/ring.h"

/* The direct table is run in slices, so that failures and Ctrl-C are seen within milliseconds. */
#define SLICE_BYTES (UINT64_C(128) << 20)
#define PULSE_SECONDS 0.02

static const rf_table *unpacking_of(const rf_session *session, const rf_origin *origin)
{
    return &session->schedule.unpacking[origin - session->origins.items];
}

static refit_status run_range(rf_session *session, const rf_run *run, refit_error *error)
{
    rf_node *node = &session->node;
    rf_offer *offer = &session->offer;
    RF_TRY(node->executor->run(node->executor, run, error));
    offer->done_bytes +=
        rf_table_bytes_before(run->table, run->end) - rf_table_bytes_before(run->table, run->begin);
    if (node->hooks.progress)
        node->hooks.progress(node->hooks.context, offer->done_bytes, session->schedule.bytes);
    rf_node_progress(node);
    return rf_now() - offer->pulsed_at > PULSE_SECONDS ? rf_session_pulse(session, error)
                                                       : REFIT_OK;
}

static refit_status unpack_bucket(rf_session *session, rf_origin *origin, refit_error *error)
{
    const rf_table *table = unpacking_of(session, origin);
    rf_bucket bucket = rf_ring_bucket(&origin->ring, table, origin->unpacked);
    rf_run run = {
        .table = table,
        .begin = bucket.begin,
        .end = bucket.end,
        .from_shift = bucket.shift,
        .sharers = session->offer.receivers,
    };
    session->offer.buckets++;
    RF_TRY(run_range(session, &run, error));
    uint64_t next_in_slot = origin->unpacked++ + RF_RING_SLOTS;
    if (!rf_ring_has_bucket(&origin->ring, table, next_in_slot))
        return REFIT_OK; /* the slot is not needed again */
    return rf_link_count_buckets(&origin->link, rf_stream_id(origin->ticket, &origin->ring),
                                 origin->unpacked, error);
}

static bool has_bucket(const rf_session *session, const rf_origin *origin)
{
    uint64_t stream = rf_stream_id(origin->ticket, &origin->ring);
    return origin->unpacked < rf_link_peer_buckets(&origin->link, stream) &&
           rf_ring_has_bucket(&origin->ring, unpacking_of(session, origin), origin->unpacked);
}

/* The origins take turns, so that all of them keep packing. */
static rf_origin *next_with_bucket(const rf_session *session, size_t *turn)
{
    for (size_t tries = 0; tries < session->origins.count; tries++) {
        rf_origin *origin = &session->origins.items[(*turn)++ % session->origins.count];
        if (has_bucket(session, origin))
            return origin;
    }
    return NULL;
}

static refit_status copy_slice(rf_session *session, uint64_t *position, refit_error *error)
{
    /* Twice this receiver's share of the cores, so that none idles when two receivers start on
     * one core or finish apart. */
    const rf_table *table = &session->schedule.direct;
    rf_run run = {.table = table,
                  .begin = *position,
                  .end = RF_MIN(*position + SLICE_BYTES, table->end),
                  .sharers = (session->offer.receivers + 1) / 2};
    *position = run.end;
    return run_range(session, &run, error);
}

refit_status rf_transfer_run(rf_session *session, refit_error *error)
{
    uint64_t direct_position = 0;
    size_t turn = (size_t)session->offer.seat;
    while (session->offer.done_bytes < session->schedule.bytes) {
        rf_origin *origin = next_with_bucket(session, &turn);
        double wait = 0;
        if (origin)
            RF_TRY(unpack_bucket(session, origin, error));
        else if (direct_position < session->schedule.direct.end)
            RF_TRY(copy_slice(session, &direct_position, error));
        else
            wait = rf_node_tick(&session->node);
        RF_TRY(rf_session_pump(session, wait, "waiting for buckets", error));
    }
    return REFIT_OK;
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

refit_status rf_transfer_check_senders(rf_session *session, refit_error *error)
{
    RF_EACH (origin, &session->origins)
        if (rf_link_hung_up(&origin->link) || !rf_lease_holds(&origin->lease, origin->ticket))
            return explain_departure(session, origin, error);
    return REFIT_OK;
}

uint64_t rf_transfer_staging_bytes(const rf_session *session)
{
    uint64_t bytes = 0;
    RF_EACH (origin, &session->origins)
        bytes += origin->ring.bytes;
    return bytes;
}
