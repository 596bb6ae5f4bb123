#include "subscribe.h"

#include "reach.h"
#include "rings.h"

#include <stdlib.h>

bool rf_subscription_suits(const rf_session *session)
{
    const rf_schedule *schedule = &session->schedule;
    return schedule->positions && schedule->ring_receivers == session->offer.receivers &&
           schedule->has_one_supplier == session->streams_are_alike;
}

/* Any piece may come at any time, so each has its own range of a table that unpacks them all. */
static refit_status build_tables(rf_schedule *schedule, const rf_node *node, refit_error *error)
{
    const rf_layout *layout = &node->holdings.layout;
    schedule->positions = calloc(layout->pieces.count + 1, sizeof *schedule->positions);
    if (!schedule->positions)
        return rf_fail_memory(error, "a copy table");
    RF_EACH (piece, &layout->pieces) {
        rf_table *table = &schedule->unpacking[piece->processor];
        schedule->positions[piece - layout->pieces.items] = table->end;
        if (rf_box_volume(&piece->box) > 0)
            RF_TRY(rf_table_add(table, &piece->box, rf_local_side(piece),
                                rf_stream_side(piece->dtype), error));
    }
    for (int processor = 0; processor < RF_PROCESSORS; processor++) {
        rf_executor *executor = node->hardware.executors[processor];
        if (schedule->unpacking[processor].end > 0)
            RF_TRY(executor->load(executor, &schedule->unpacking[processor], error));
    }
    return REFIT_OK;
}

/* Each kind of memory that we write takes a ring of its own. */
static uint64_t count_rings(const rf_schedule *schedule, const rf_layout *layout)
{
    uint64_t rings = 0;
    for (rf_processor processor = RF_CPU; processor < RF_PROCESSORS; processor++)
        rings += schedule->unpacking[processor].end > 0 ||
                 (layout->takes_rest && layout->rest_processor == processor);
    return RF_MAX(rings, 1);
}

refit_status rf_subscribe(rf_session *session, refit_error *error)
{
    rf_schedule *schedule = &session->schedule;
    const rf_layout *layout = &session->node.holdings.layout;
    int senders = (int)session->origins.count, relay;
    rf_reach reach[REFIT_MAX_RANKS] = {0};
    RF_TRY(rf_reach_survey(session, reach, &relay, error));
    RF_TRY(rf_schedule_renew(schedule, &session->node.holdings, &session->origins, error));
    RF_TRY(build_tables(schedule, &session->node, error));
    schedule->ring_receivers = session->offer.receivers;
    schedule->has_one_supplier = session->streams_are_alike;

    int supplier = rf_reach_nearest(session, reach);
    int busy_senders =
        schedule->has_one_supplier ? RF_MIN(senders, session->offer.receivers) : senders;
    for (int sender = 0; sender < senders; sender++) {
        rf_origin *origin = &session->origins.items[sender];
        rf_access access = reach[sender].access;
        rf_terms terms = {
            .supplied = !schedule->has_one_supplier || sender == supplier,
            .suppliers = (uint64_t)busy_senders,
            .access = access == RF_ACCESS_RELAY ? RF_ACCESS_NONE : access,
            .shares =
                rf_rings_count_shares(session, origin, schedule->has_one_supplier ? 1 : senders) *
                count_rings(schedule, layout),
            .takes_rest = layout->takes_rest,
            .rest_processor = layout->rest_processor,
        };
        rf_writer message = rf_message_start(RF_MSG_CLAIM, origin->ticket);
        rf_put_u64(&message, schedule->id);
        rf_put_terms(&message, &terms);
        rf_put_skip(&message, &schedule->skip);
        rf_put_layout(&message, layout);
        rf_origin_drop_stale_regions(origin);
        RF_TRY(rf_origin_ask(origin, message, RF_MSG_CLAIMED, error));
    }
    return rf_session_await_replies(session, "subscribing to a stream", error);
}
