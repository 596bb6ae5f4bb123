#include "tap.h"

#include "rings.h"
#include "transfer.h"

#include <stdlib.h>

static rf_origin *origin_of(const rf_tap *tap)
{
    return &tap->session->origins.items[tap->sender];
}

static rf_flow *flow_of(const rf_tap *tap)
{
    return &tap->session->schedule.flows.items[tap->flow];
}

static refit_status find_ring(rf_tap *tap, rf_lane lane, rf_region_name ring, refit_error *error)
{
    rf_schedule *schedule = &tap->session->schedule;
    rf_flow wanted = {
        .sender = (int)tap->sender, .lane = lane, .processor = rf_lanes[lane].unpacker};
    if (!tap->session->node.hardware.executors[wanted.processor])
        return rf_fail_malformed(error, "bucket");
    const rf_flow *known = rf_schedule_find_flow(schedule, wanted.sender, lane);
    tap->flow = known ? (size_t)(known - schedule->flows.items) : schedule->flows.count;
    if (!known && !RF_APPEND(&schedule->flows, wanted))
        return rf_fail_memory(error, "a ring");
    if (flow_of(tap)->ring.slot > 0 && flow_of(tap)->ring.mapping.id == ring.id)
        return REFIT_OK;
    return rf_rings_map(tap->session, flow_of(tap), ring, error);
}

/* Gives the slot back as soon as nothing is left in it. */
static refit_status close_if_spent(rf_tap *tap, refit_error *error)
{
    if (tap->offset < tap->bytes)
        return REFIT_OK;
    if (!rf_reader_done(&tap->labels))
        return rf_fail_malformed(error, "bucket");
    rf_writer_free(&tap->message);
    RF_TRY(rf_transfer_free_slot(tap->session, flow_of(tap), tap->number, error));
    return rf_session_pump(tap->session, 0, "reading a stream", error);
}

static refit_status open_bucket(rf_tap *tap, refit_error *error)
{
    tap->message = rf_origin_take_bucket(origin_of(tap));
    rf_reader *body = &tap->labels;
    *body = rf_reader_of(&tap->message);
    rf_lane lane = (rf_lane)rf_get_int(body, 0, RF_LANE_GATHER - 1);
    rf_region_name ring = rf_get_region(body);
    tap->number = rf_get_u64(body);
    tap->bytes = rf_get_u64(body);
    tap->offset = 0;
    if (body->failed)
        return rf_fail_malformed(error, "bucket");
    RF_TRY(find_ring(tap, lane, ring, error));
    if (tap->bytes > flow_of(tap)->ring.slot || tap->bytes % RF_TABLE_ALIGN != 0)
        return rf_fail_malformed(error, "bucket");
    tap->session->offer.buckets++;
    return close_if_spent(tap, error);
}

/* Moves to the next rank that has a bucket waiting. If none has, says whether all have ended. */
static bool find_news(rf_tap *tap)
{
    const rf_origins *origins = &tap->session->origins;
    bool ended = true;
    for (size_t tries = 0; tries < origins->count; tries++) {
        tap->sender = (tap->sender + 1) % origins->count;
        if (origin_of(tap)->buckets.count > 0)
            return true;
        ended &= origin_of(tap)->stream_ended;
    }
    return ended;
}

static refit_status read_label(rf_tap *tap, const rf_piece **piece, refit_error *error)
{
    const rf_layout *layout = &tap->session->node.holdings.layout;
    int64_t number = rf_get_int(&tap->labels, 0, (int64_t)layout->pieces.count);
    if (tap->labels.failed || (number == 0 && !layout->takes_rest))
        return rf_fail_malformed(error, "bucket");
    if (number > 0) {
        *piece = &layout->pieces.items[number - 1];
        tap->digest = tap->session->offer.verifies ? rf_get_u64(&tap->labels) : 0;
        return tap->labels.failed ? rf_fail_malformed(error, "bucket") : REFIT_OK;
    }
    rf_layout_free(&tap->unlisted);
    RF_TRY(rf_get_piece(&tap->labels, &tap->unlisted, error));
    rf_piece *whole = tap->unlisted.pieces.items;
    if (!rf_box_is_whole(&whole->box, whole->shape))
        return rf_fail_malformed(error, "bucket");
    rf_dense_strides(&whole->box, whole->stride);
    whole->processor = layout->rest_processor;
    whole->delivered = true;
    *piece = whole;
    return REFIT_OK;
}

refit_status rf_tap_next(rf_tap *tap, const rf_piece **piece, refit_error *error)
{
    *piece = NULL;
    while (tap->message.buffer.size == 0) {
        RF_AWAIT(tap->session, find_news(tap), "waiting for a stream", error);
        if (origin_of(tap)->buckets.count == 0)
            return REFIT_OK;
        RF_TRY(open_bucket(tap, error));
    }
    return read_label(tap, piece, error);
}

refit_status rf_tap_take(rf_tap *tap, const rf_piece *piece, rf_run like, refit_error *error)
{
    rf_session *session = tap->session;
    like.sharers = session->offer.receivers;
    for (uint64_t left = rf_portion_bytes(piece); left > 0;) {
        while (tap->message.buffer.size == 0) {
            RF_AWAIT(session, origin_of(tap)->buckets.count > 0, "waiting for a stream", error);
            RF_TRY(open_bucket(tap, error));
        }
        const rf_flow *flow = flow_of(tap);
        if (flow->processor != piece->processor)
            return rf_fail_malformed(error, "bucket");
        uint64_t bytes = RF_MIN(left, tap->bytes - tap->offset);
        like.end = like.begin + bytes;
        like.from_shift = rf_ring_slot(&flow->ring, tap->number) + tap->offset - like.begin;
        if (like.table)
            RF_TRY(rf_transfer_write(session, piece->processor, &like, error));
        like.begin = like.end;
        left -= bytes;
        tap->offset += bytes;
        RF_TRY(close_if_spent(tap, error));
    }
    return REFIT_OK;
}

void rf_tap_close(rf_tap *tap)
{
    rf_writer_free(&tap->message);
    rf_layout_free(&tap->unlisted);
}
