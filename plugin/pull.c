#include "pull.h"

#include "base/system.h"
#include "delivery.h"
#include "digests.h"
#include "prepare.h"
#include "transfer.h"

#include <math.h>
#include <string.h>

/* A pull that starts just after a push has failed may be the one that push was meant for, and must
 * not wait for ever. It may equally be waiting for the retry, so that gets a moment to come. */
#define MISSED_FAILURE_LIFE 10.0
#define RETRY_WAIT 0.5

static refit_status await_offer(rf_session *session, double end, refit_error *error)
{
    rf_node *node = &session->node;
    rf_session_serve(session, true);
    double start = session->pulling_since = rf_now();
    if (session->missed_at > 0 && start - session->missed_at > MISSED_FAILURE_LIFE)
        session->failure = REFIT_OK;

    for (;;) {
        double now = rf_now();
        if (rf_session_has_failed(session) || now >= start + RETRY_WAIT)
            RF_TRY(rf_session_take_failure(session, error));
        if (session->offer.state == RF_OFFER_PENDING)
            return REFIT_OK;
        if (now >= end) {
            session->failure = REFIT_OK;
            return rf_fail(error, REFIT_NO_UPDATE, "no update came");
        }
        double until = session->failure == REFIT_OK ? end : RF_MIN(end, start + RETRY_WAIT);
        double longest = rf_session_watch(session, &node->poller);
        RF_TRY(rf_node_wait(node, RF_MIN(longest, until - now), error));
        rf_session_serve(session, node->poller.stirred);
    }
}

static rf_writer start_message(const rf_session *session, rf_message_type type)
{
    return rf_message_start(type, rf_session_leader(session)->ticket);
}

static refit_status tell_leader(rf_session *session, rf_writer message, refit_error *error)
{
    return rf_link_send(&rf_session_leader(session)->link, message, error);
}

/* Returns once every rank of the engine has validated, and every source is known to be taken. */
static refit_status seek_approval(rf_session *session, const rf_problems *problems,
                                  refit_error *error)
{
    rf_node_enter(&session->node, REFIT_PHASE_WAIT);
    rf_writer accept = start_message(session, RF_MSG_ACCEPT);
    rf_put_u64(&accept, session->schedule.id);
    rf_put_int(&accept, session->schedule.approved);
    rf_put_problems(&accept, problems);
    if (session->offer.kind == RF_UPDATE_DRY_RUN)
        rf_put_loads(&accept, &session->schedule, &session->origins);
    else
        rf_put_legs(&accept, rf_problems_any(problems) ? &(rf_legs){0} : &session->schedule.legs);
    RF_TRY(tell_leader(session, accept, error));
    RF_AWAIT(session, session->offer.go, "validating", error);
    if (rf_problems_any(problems))
        return rf_problems_refuse(problems, session->engine, error);
    session->schedule.approved = true;
    return REFIT_OK;
}

static refit_status audit(rf_session *session, rf_weights *weights, refit_error *error)
{
    refit_status status = rf_verify(session, error);
    session->found_fault = status == REFIT_MISMATCH;
    if (session->found_fault)
        RF_TRY(rf_weights_tear(weights, &session->schedule.skip, error));
    return status;
}

static refit_status validate(rf_session *session, rf_weights *weights, bool alone,
                             refit_error *error)
{
    rf_problems problems;
    rf_problems_clear(&problems);
    RF_TRY(rf_prepare(session, &problems, error));
    rf_weights_check_repair(weights, &session->node.holdings.layout, &session->schedule.skip,
                            &problems);
    rf_weights_check_base(weights, &session->schedule.skip, session->offer.base, &problems);
    if (session->offer.kind == RF_UPDATE_DRY_RUN && session->offer.verifies &&
        !rf_problems_any(&problems))
        RF_TRY(audit(session, weights, error));
    bool needs_leader = session->offer.kind != RF_UPDATE_PIECES || session->schedule.legs.count > 0;
    if (!alone || needs_leader || rf_problems_any(&problems) || !session->schedule.approved)
        RF_TRY(seek_approval(session, &problems, error));
    return REFIT_OK;
}

static refit_status commit(rf_session *session, rf_weights *weights, bool alone, refit_error *error)
{
    rf_node *node = &session->node;
    rf_node_enter(node, REFIT_PHASE_COMMIT);
    RF_TRY(rf_transfer_check_senders(session, error));
    if (!alone) {
        session->offer.written = true;
        RF_TRY(tell_leader(session, start_message(session, RF_MSG_WRITTEN), error));
        RF_AWAIT(session, session->offer.over, "committing", error);
    }
    RF_TRY(rf_weights_commit(weights, session->offer.version, rf_session_leader(session)->ticket,
                             error));

    rf_node_enter(node, REFIT_PHASE_COMMIT); /* again, which adds its time so far */
    node->tally = session->schedule.tally;
    memcpy(node->tally.phase_seconds, node->phase_seconds, sizeof node->phase_seconds);
    rf_writer committed = start_message(session, RF_MSG_COMMITTED);
    rf_put_u64(&committed, session->schedule.bytes);
    rf_put_tally(&committed, &node->tally);
    tell_leader(session, committed, NULL); /* the weights are whole even if this is lost */
    rf_node_report(node, session->offer.version, rf_transfer_staging_bytes(session));
    return REFIT_OK;
}

static refit_status write_pieces(rf_session *session, rf_weights *weights, refit_error *error)
{
    RF_TRY(rf_weights_tear(weights, &session->schedule.skip, error));
    RF_TRY(rf_transfer_in_place(session, error));
    RF_TRY(rf_delivery_run(session, NULL, error));
    return session->offer.verifies ? rf_verify(session, error) : REFIT_OK;
}

static refit_status write_stream(rf_session *session, rf_weights *weights, refit_error *error)
{
    rf_intake intake;
    refit_status status = rf_intake_open(&intake, session, weights, error);
    if (status == REFIT_OK)
        status = rf_delivery_run(session, &intake, error);
    if (status == REFIT_OK && session->offer.verifies)
        status = rf_verify_with(session, intake.sums, error);
    rf_intake_close(&intake);
    return status;
}

static refit_status apply(rf_session *session, rf_weights *weights, refit_error *error)
{
    /* An engine of one rank has nobody to agree with, which saves it two round trips. */
    bool alone = session->node.world_size == 1;
    session->offer.state = RF_OFFER_TAKEN;
    rf_node_start_update(&session->node);
    session->offer.pulsed_at = rf_now();
    RF_TRY(validate(session, weights, alone, error));
    if (session->offer.kind == RF_UPDATE_DRY_RUN)
        return REFIT_OK;
    rf_node_enter(&session->node, REFIT_PHASE_TRANSFER);
    RF_TRY(rf_transfer_check_senders(session, error));
    RF_TRY((session->offer.kind == RF_UPDATE_STREAM ? write_stream : write_pieces)(session, weights,
                                                                                   error));
    return commit(session, weights, alone, error);
}

static void give_up(rf_session *session, refit_status status, const refit_error *why)
{
    uint64_t ticket = rf_session_leader(session)->ticket;
    tell_leader(session, rf_failure_message(ticket, status, false, why->message), NULL);
    rf_transfer_abandon(session);
    session->schedule.approved = false; /* a sender may have dropped our claims, so plan again */
    session->has_met = false;
}

static refit_status take_up_offer(rf_session *session, rf_weights *weights, refit_error *error)
{
    refit_status status = apply(session, weights, error);
    if (status != REFIT_OK)
        give_up(session, status, error);
    session->offer = (rf_offer){0};
    rf_session_take_failure(session, NULL); /* a failure after the commit is moot */
    return status;
}

/* A dry run is no update, and its outcome is the trainer's business unless the fault is here. */
static refit_status pull(rf_session *session, rf_weights *weights, double end, refit_error *error)
{
    for (;;) {
        RF_TRY(await_offer(session, end, error));
        bool dry = session->offer.kind == RF_UPDATE_DRY_RUN;
        session->found_fault = false;
        refit_status status = take_up_offer(session, weights, error);
        if (!dry || session->found_fault || status == REFIT_INTERRUPTED)
            return status;
    }
}

refit_status rf_pull(rf_session *session, rf_weights *weights, double wait, refit_error *error)
{
    rf_log_attend(&session->node.log);
    refit_status status = pull(session, weights, wait < 0 ? INFINITY : rf_now() + wait, error);
    session->node.log.attended = false;
    session->pulling_since = 0;
    return status;
}

bool rf_answer_dry_run(rf_session *session, rf_weights *weights)
{
    const rf_node *node = &session->node;
    bool described = node->holdings.valid && !session->config.announce &&
                     (node->holdings.layout.pieces.count > 0 || !node->hooks.describe);
    if (session->offer.state != RF_OFFER_PENDING || session->offer.kind != RF_UPDATE_DRY_RUN ||
        session->offer.verifies || !described)
        return false;
    refit_error ignored;
    refit_hooks hooks = node->hooks;
    session->node.hooks = (refit_hooks){0};
    session->unattended = true;
    session->pulling_since = rf_now();
    take_up_offer(session, weights, &ignored);
    session->pulling_since = 0;
    session->unattended = false;
    session->node.hooks = hooks;
    return true;
}
