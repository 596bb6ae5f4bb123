#include "prepare.h"

#include "announce.h"
#include "collect.h"
#include "digests.h"
#include "meeting.h"
#include "memory/lease.h"
#include "reach.h"
#include "rings.h"
#include "subscribe.h"

#include <inttypes.h>

static refit_status dial(rf_session *session, rf_origin *origin, refit_error *error)
{
    rf_node *node = &session->node;
    int rank = (int)(origin - session->origins.items);
    RF_TRY(rf_link_dial(&origin->link, node->zmq, &node->endpoint, rank, &origin->contact, error));
    if (rf_link_is_open(&origin->link) || origin->link.dialling)
        return REFIT_OK;
    if (!rf_endpoint_is_tcp(&node->endpoint))
        return rf_fail(error, REFIT_PEER, "sender rank %d is not listening at %s", rank,
                       rf_endpoint_address(&node->endpoint, rank, RF_MESSAGES).name.sun_path);
    rf_contact contact = rf_endpoint_locate(&node->endpoint, &origin->contact);
    return rf_fail(
        error, REFIT_PEER,
        "sender rank %d cannot be reached at %s: it has gone, or a firewall is in the way", rank,
        rf_contact_format(&contact).text);
}

static refit_status await_links(rf_session *session, refit_error *error)
{
    for (;;) {
        bool dialling = false;
        RF_EACH (origin, &session->origins) {
            if (!rf_link_is_open(&origin->link))
                RF_TRY(dial(session, origin, error));
            dialling |= origin->link.dialling;
        }
        if (!dialling)
            return REFIT_OK;
        RF_TRY(rf_session_pump(session, rf_node_tick(&session->node), "connecting", error));
    }
}

static refit_status dial_all(rf_session *session, refit_error *error)
{
    refit_status status = await_links(session, error);
    RF_EACH (origin, &session->origins)
        if (origin->link.dialling) /* nobody would finish the call */
            rf_link_close(&origin->link);
    return status;
}

static refit_status learn_layouts(rf_session *session, refit_error *error)
{
    RF_TRY(dial_all(session, error));
    RF_EACH (origin, &session->origins) {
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
        if (!origin->link.remote)
            RF_TRY(rf_collect_whole(session, origin, RF_CPU, origin->lease_name, false,
                                    &origin->lease, error));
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
    rf_reach reach[REFIT_MAX_RANKS] = {0};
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
    rf_log_write(&session->node.log, REFIT_LOG_DEBUG,
                 "planned %zu copies of %" PRIu64 " bytes from %zu sender ranks%s%.400s",
                 schedule->plan.moves.count, schedule->bytes, origins->count,
                 schedule->tally.why[0] ? "; " : "", schedule->tally.why);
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

static refit_status renew_schedule(rf_session *session, rf_problems *problems, refit_error *error)
{
    const rf_schedule *schedule = &session->schedule;
    bool current = schedule->approved && schedule->holdings_serial == session->node.holdings.serial;
    if (session->offer.kind != RF_UPDATE_STREAM)
        return current && !schedule->positions ? REFIT_OK : make_schedule(session, problems, error);
    RF_TRY(map_leases(session, error));
    return current && rf_subscription_suits(session) ? REFIT_OK : rf_subscribe(session, error);
}

refit_status rf_prepare(rf_session *session, rf_problems *problems, refit_error *error)
{
    rf_node *node = &session->node;
    rf_node_enter(node, REFIT_PHASE_PLAN);
    RF_TRY(learn_layouts(session, error));
    rf_node_enter(node, REFIT_PHASE_DESCRIBE);
    refit_status status = session->unattended ? REFIT_OK : look_at_destination(session, error);
    session->found_fault = status != REFIT_OK;
    RF_TRY(status);

    rf_node_enter(node, REFIT_PHASE_PLAN);
    RF_TRY(renew_schedule(session, problems, error));
    if (session->offer.kind != RF_UPDATE_DRY_RUN && !rf_problems_any(problems))
        RF_TRY(rf_meeting_hold(session, error));
    if (session->schedule.id == 0) /* NCCL has failed */
        RF_TRY(renew_schedule(session, problems, error));
    if (session->offer.kind == RF_UPDATE_STREAM)
        return REFIT_OK;
    RF_TRY(rf_compare_ties(session, problems, error));
    return rf_problems_any(problems) ? REFIT_OK : rf_rings_fetch(session, error);
}
