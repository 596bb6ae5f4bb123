#include "coordinator.h"

#include "base/system.h"
#include "dispatch.h"
#include "membership.h"
#include "pulse.h"

/* Whether the message is about the push in hand. A push can end before a rank has enlisted, and
 * then that rank's first failure belongs to it. Taking it for this one's would leave the two ranks
 * a call apart for ever. */
static bool pair(const rf_update *update, rf_trainer_rank *trainer, const rf_message *message)
{
    if (!trainer->paired && message->ticket > trainer->ticket) {
        trainer->ticket = message->ticket;
        trainer->paired = true;
        trainer->pinged_at = 0;
    }
    if (!trainer->paired || message->ticket != trainer->ticket)
        return false;
    if (message->type == RF_MSG_FAILED && trainer->missed > 0 && !update->begun) {
        trainer->missed--;
        trainer->paired = trainer->ready = false;
    }
    return trainer->paired;
}

static refit_status hear_trainer(rf_update *update, int rank, rf_message *message,
                                 refit_error *error)
{
    rf_trainer_rank *trainer = &update->roster->ranks[rank];
    rf_reader *body = &message->body;
    if (!pair(update, trainer, message))
        return REFIT_OK;
    if (message->type == RF_MSG_PULSE) {
        trainer->pinged_at = 0;
        return REFIT_OK;
    }
    rf_node_progress(update->node);
    if (message->type == RF_MSG_CHECKED)
        return rf_update_hear_checked(update, body, error);
    if (message->type == RF_MSG_GATHERED && update->jobs_pending > 0) {
        update->jobs_pending--;
        return REFIT_OK;
    }
    if (message->type == RF_MSG_FAILED) {
        refit_error theirs;
        refit_status status = rf_get_failure(body, NULL, &theirs);
        return rf_fail(error, status, "sender rank %d failed: %s", rank, theirs.message);
    }
    trainer->version = rf_get_int(body, REFIT_NEXT_VERSION, INT64_MAX);
    trainer->layout_id = rf_get_u64(body);
    trainer->communicator_id = rf_get_u64(body);
    trainer->order_fingerprint = rf_get_u64(body);
    trainer->ready = message->type == RF_MSG_READY && rf_reader_done(body);
    return trainer->ready ? REFIT_OK : rf_fail_malformed(error, "message");
}

static refit_status hear(rf_update *update, rf_link *link, rf_message *message, refit_error *error)
{
    int rank = rf_roster_find_rank(update->roster, link);
    if (rank > 0)
        return hear_trainer(update, rank, message, error);
    rf_seat seat = rf_roster_find_seat(update->roster, link);
    if (!seat.engine)
        return rf_membership_admit(update, link, message, error);
    rf_update_hear_member(update, seat, message);
    return REFIT_OK;
}

/* Stops at a trainer rank's failure, for what that rank sent next belongs to the next push. */
static refit_status hear_all(rf_update *update, refit_error *error)
{
    for (;;) {
        rf_link *link;
        rf_message message;
        RF_TRY(rf_station_receive(update->station, &link, &message, error));
        if (!link)
            return rf_membership_reap(update, error);
        refit_status status = hear(update, link, &message, error);
        rf_message_close(&message);
        RF_TRY(status);
    }
}

static refit_status run(rf_update *update, refit_error *error)
{
    rf_node *node = update->node;
    double pulsed_at = rf_now();
    node->poller.ready = true; /* all that the update needs may be there already */
    for (;;) {
        RF_TRY(rf_station_work(update->station, error));
        RF_TRY(hear_all(update, error));
        RF_TRY(rf_update_advance(update, error));
        RF_TRY(rf_dispatch_advance(update, error));
        if (rf_update_is_over(update))
            return REFIT_OK;
        if (rf_node_expired(node)) {
            rf_pulse_find_stall(update);
            return rf_fail(error, REFIT_TIMEOUT, "no progress for %.3g s: %s", node->timeout,
                           node->stall);
        }
        if (rf_now() - pulsed_at >= rf_node_tick(node)) {
            RF_TRY(rf_pulse_everyone(update, error));
            pulsed_at = rf_now();
        }
    }
}

static rf_writer make_verdict(const rf_update *update, uint64_t ticket, const char *failure)
{
    if (update->status != REFIT_OK)
        return rf_failure_message(ticket, update->status, false, failure);
    rf_writer done = rf_message_start(RF_MSG_DONE, ticket);
    rf_put_int(&done, update->version);
    rf_put_tally(&done, &update->node->tally);
    return done;
}

static rf_writer make_forecast(const rf_update *update, uint64_t ticket)
{
    rf_writer forecast = rf_message_start(RF_MSG_FORECAST, ticket);
    rf_put_forecast(&forecast, &update->station->forecast);
    return forecast;
}

/* Ends the update for everyone who is still waiting on it. */
static void conclude(rf_update *update)
{
    refit_status status = update->status;
    bool ours = status != REFIT_PEER && status != REFIT_MISMATCH && status != REFIT_TIMEOUT;
    refit_error failure;
    rf_set_message(&failure, "%s%s", ours ? "sender rank 0 failed: " : "",
                   status == REFIT_OK ? "" : update->errors->message);
    for (int rank = 1; rank < update->roster->world_size; rank++) {
        rf_trainer_rank *trainer = &update->roster->ranks[rank];
        trainer->missed = trainer->paired ? 0 : trainer->missed + 1;
        if (trainer->link && rf_update_order(update)->kind == RF_UPDATE_DRY_RUN)
            rf_link_send(trainer->link, make_forecast(update, trainer->ticket), NULL);
        if (trainer->link)
            rf_link_send(trainer->link, make_verdict(update, trainer->ticket, failure.message),
                         NULL);
    }
    RF_EACH (engine, &update->roster->engines)
        if (status != REFIT_OK && (!update->begun || (*engine)->phase != RF_PHASE_OUTSIDE))
            rf_update_drop_engine(update, *engine, status, failure.message);
}

refit_status rf_coordinate(rf_coordinator *coordinator, rf_station *station, refit_status status,
                           int64_t *version, refit_error *error)
{
    refit_error scratch;
    rf_update update = {
        .station = station,
        .node = &station->supply.node,
        .roster = &coordinator->roster,
        .ticket = station->supply.ticket,
        .version = *version == REFIT_NEXT_VERSION ? coordinator->last_version + 1 : *version,
        .base = coordinator->last_ticket,
        .quorum = coordinator->quorum,
        .status = status,
        .errors = error,
    };
    rf_roster_reset(update.roster);
    update.roster->ranks[0] =
        (rf_trainer_rank){.ticket = update.ticket,
                          .ready = true,
                          .version = *version,
                          .layout_id = station->supply.source.layout_id,
                          .communicator_id = station->gather.communicator.id,
                          .order_fingerprint = rf_order_fingerprint(&station->supply.order)};
    if (status != REFIT_OK)
        hear_all(&update, &scratch); /* only to learn whom to tell */
    else if ((status = run(&update, &scratch)) != REFIT_OK)
        rf_update_record(&update, status, scratch.message);
    conclude(&update);

    if (station->supply.order.kind != RF_UPDATE_DRY_RUN)
        coordinator->last_ticket = update.ticket;
    if (update.published) {
        coordinator->last_version = update.version;
        coordinator->quorum = 1;
    }
    *version = update.version;
    return update.status;
}
