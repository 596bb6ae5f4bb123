#include "prepare.h"

#include "announce.h"
#include "collect.h"
#include "digests.h"
#include "memory/lease.h"
#include "reach.h"
#include "rings.h"
#include "subscribe.h"

static refit_status dial(rf_session *session, int rank, refit_error *error)
{
    rf_link *link = &session->origins.items[rank].link;
    if (rf_link_is_open(link))
        return REFIT_OK;
    RF_TRY(rf_link_dial(link, session->node.zmq, &session->node.endpoint, rank, error));
    if (!rf_link_is_open(link))
        return rf_fail(error, REFIT_PEER, "sender rank %d is not listening at %s", rank,
                       rf_endpoint_url(&session->node.endpoint, rank).text);
    return REFIT_OK;
}

static refit_status learn_layouts(rf_session *session, refit_error *error)
{
    RF_EACH (origin, &session->origins) {
        RF_TRY(dial(session, (int)(origin - session->origins.items), error));
        if (origin->layout_id == origin->offered_layout_id)
            continue;
        rf_schedule_free(&session->schedule);
        session->announced = false;
        RF_TRY(rf_origin_ask(origin, rf_message_start(RF_MSG_DESCRIBE, origin->ticket),
                             RF_MSG_LAYOUT, error));
    }
    return rf_session_await_replies(session, "reading the senders' layouts", error);
}

static refit_status map_leases(rf_session *session, refit_error *error)
{
    RF_EACH (origin, &session->origins) {
        if (origin->lease_name.bytes != RF_LEASE_BYTES)
            return rf_fail_malformed(error, "lease");
        RF_TRY(rf_collect_whole(session, origin, RF_CPU, origin->lease_name, false, &origin->lease,
                                error));
    }
    return REFIT_OK;
}

static refit_status map_origin(rf_session *session, rf_origin *origin, const rf_claims *claims,
                               refit_error *error)
{
    RF_EACH (claim, claims)
        if (claim->kind == RF_CLAIM_DIRECT)
            RF_TRY(rf_collect_claim(session, origin, claim, error));
    return REFIT_OK;
}

static refit_status send_claims(const rf_schedule *schedule, rf_origin *origin, size_t sender,
                                refit_error *error)
{
    rf_writer message = rf_message_start(RF_MSG_CLAIM, origin->ticket);
    rf_put_u64(&message, schedule->id);
    rf_put_claims(&message, &schedule->plan.claims[sender]);
    return rf_origin_ask(origin, message, RF_MSG_CLAIMED, error);
}

static refit_status make_schedule(rf_session *session, rf_problems *problems, refit_error *error)
{
    rf_schedule *schedule = &session->schedule;
    rf_origins *origins = &session->origins;
    rf_reach reach[REFIT_MAX_RANKS] = {RF_REACH_NONE};
    int relay;
    RF_TRY(rf_reach_survey(session, reach, &relay, error));
    RF_TRY(rf_schedule_plan(schedule, &session->node.holdings, origins, reach, session->offer.seat,
                            problems, error));
    rf_node_progress(&session->node);
    for (size_t sender = 0; sender < origins->count; sender++) {
        rf_origin *origin = &origins->items[sender];
        rf_origin_drop_stale_regions(origin);
        RF_TRY(send_claims(schedule, origin, sender, error));
    }
    RF_TRY(map_leases(session, error));
    for (size_t sender = 0; sender < origins->count; sender++)
        RF_TRY(map_origin(session, &origins->items[sender], &schedule->plan.claims[sender], error));
    RF_TRY(rf_schedule_build(schedule, &session->node, origins, relay, error));
    return rf_session_await_replies(session, "sending the plan", error);
}

static refit_status look_at_destination(rf_session *session, refit_error *error)
{
    rf_node *node = &session->node;
    RF_TRY(rf_announce(session, error));
    RF_TRY(rf_node_refresh(node, error));
    RF_TRY(rf_session_await_caller(session, error));
    return rf_hardware_check(&node->hardware, &node->holdings, error);
}

refit_status rf_prepare(rf_session *session, rf_problems *problems, refit_error *error)
{
    const rf_schedule *schedule = &session->schedule;
    RF_TRY(learn_layouts(session, error));
    refit_status status = session->unattended ? REFIT_OK : look_at_destination(session, error);
    session->found_fault = status != REFIT_OK;
    RF_TRY(status);
    bool current = schedule->approved && schedule->holdings_serial == session->node.holdings.serial;
    if (session->offer.kind == RF_UPDATE_STREAM) {
        RF_TRY(map_leases(session, error));
        return current && rf_subscription_suits(session) ? REFIT_OK : rf_subscribe(session, error);
    }
    if (!current || schedule->positions)
        RF_TRY(make_schedule(session, problems, error));
    RF_TRY(rf_compare_ties(session, problems, error));
    return rf_problems_any(problems) ? REFIT_OK : rf_rings_fetch(session, error);
}
