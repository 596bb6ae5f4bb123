#include "update.h"

#include "base/system.h"

#include <inttypes.h>

void rf_update_record(rf_update *update, refit_status status, const char *text)
{
    char *all = update->errors->message;
    if (update->status == REFIT_OK)
        all[0] = '\0';
    if (update->status == REFIT_OK || status == REFIT_INTERRUPTED)
        update->status = status;
    rf_append(all, sizeof update->errors->message, "%s%s", all[0] ? "\n" : "", text);
}

void rf_update_drop_engine(rf_update *update, rf_engine *engine, refit_status status,
                           const char *text)
{
    /* Once the order to commit is out, it stands. */
    for (int rank = 0; rank < engine->world_size && engine->phase < RF_PHASE_COMMITTING; rank++)
        if (engine->members[rank].link)
            rf_link_send(engine->members[rank].link,
                         rf_failure_message(update->ticket, status, false, text), NULL);
    engine->phase = RF_PHASE_ENDED;
}

void rf_update_fail_engine(rf_update *update, rf_engine *engine, refit_status status,
                           const char *text)
{
    if (engine->phase == RF_PHASE_ENDED)
        return;
    rf_update_record(update, status, text);
    rf_update_drop_engine(update, engine, status, text);
}

static void report_progress(const rf_update *update)
{
    const refit_hooks *hooks = &update->node->hooks;
    if (!hooks->progress)
        return;
    uint64_t done = 0, total = 0;
    RF_EACH (engine, &update->roster->engines) {
        for (int rank = 0; rank < (*engine)->world_size; rank++) {
            done += (*engine)->members[rank].done_bytes;
            total += (*engine)->members[rank].total_bytes;
        }
    }
    hooks->progress(hooks->context, done, total);
}

static void take_pulse(rf_update *update, rf_member *member, rf_reader *body)
{
    uint64_t done_before = member->done_bytes;
    member->pinged_at = 0;
    member->done_bytes = rf_get_u64(body);
    member->total_bytes = rf_get_u64(body);
    member->buckets = rf_get_u64(body);
    if (member->done_bytes != done_before) {
        rf_node_progress(update->node);
        report_progress(update);
    }
}

/* An engine of one rank has nobody to agree with, so it may commit without being told to. */
static bool may_commit(const rf_engine *engine)
{
    return engine->phase == RF_PHASE_COMMITTING || engine->world_size == 1;
}

static void take_acceptance(rf_update *update, rf_seat seat, rf_reader *body)
{
    rf_engine *engine = seat.engine;
    int senders = update->roster->world_size;
    seat.member->stage = RF_STAGE_ACCEPTED;
    seat.member->plan_id = rf_get_u64(body);
    engine->needs_check |= !rf_get_int(body, 0, 1);
    rf_get_problems(body, &engine->problems);
    bool stored = rf_update_order(update)->kind == RF_UPDATE_DRY_RUN
                      ? rf_forecast_add(&update->station->forecast, engine->name,
                                        (int)(seat.member - engine->members), senders, body)
                      : rf_get_legs(body, senders, &engine->legs);
    body->failed |= rf_update_order(update)->kind == RF_UPDATE_STREAM && engine->legs.count > 0;
    if (!stored)
        rf_update_fail_engine(update, engine, REFIT_NO_MEMORY, "out of memory for a plan");
}

/* False if the message is out of turn. */
static bool take_step(rf_update *update, rf_seat seat, rf_message *message)
{
    rf_engine *engine = seat.engine;
    rf_member *member = seat.member;
    if (message->type == RF_MSG_ACCEPT && member->stage == RF_STAGE_OFFERED) {
        take_acceptance(update, seat, &message->body);
    } else if (message->type == RF_MSG_WRITTEN && engine->phase == RF_PHASE_WRITING) {
        member->stage = RF_STAGE_WRITTEN;
    } else if (message->type == RF_MSG_COMMITTED && may_commit(engine)) {
        member->stage = RF_STAGE_COMMITTED;
        member->done_bytes = member->total_bytes = rf_get_u64(&message->body);
        rf_get_tally(&message->body, &update->node->tally);
        engine->phase = RF_PHASE_COMMITTING;
        update->published = true;
        report_progress(update);
    } else {
        return false;
    }
    rf_node_progress(update->node);
    return true;
}

static void take_failure(rf_update *update, rf_seat seat, rf_reader *body)
{
    refit_error theirs, ours;
    refit_status status = rf_get_failure(body, NULL, &theirs);
    rf_set_message(&ours, "%s failed: %s", rf_seat_label(seat).text, theirs.message);
    rf_update_fail_engine(update, seat.engine, status, ours.message);
}

void rf_update_hear_member(rf_update *update, rf_seat seat, rf_message *message)
{
    if (message->ticket != update->ticket || !rf_engine_is_busy(seat.engine) ||
        seat.member->stage == RF_STAGE_COMMITTED)
        return;
    if (message->type == RF_MSG_FAILED) {
        take_failure(update, seat, &message->body);
        return;
    }
    if (message->type == RF_MSG_PULSE)
        take_pulse(update, seat.member, &message->body);
    else if (!take_step(update, seat, message))
        message->body.failed = true;

    if (!rf_reader_done(&message->body)) {
        refit_error why;
        rf_set_message(&why, "%s sent a message that is malformed or out of turn",
                       rf_seat_label(seat).text);
        rf_update_fail_engine(update, seat.engine, REFIT_PEER, why.message);
    }
}

refit_status rf_update_hear_checked(rf_update *update, rf_reader *body, refit_error *error)
{
    uint64_t check_id = rf_get_u64(body);
    RF_EACH (engine, &update->roster->engines) {
        if ((*engine)->phase != RF_PHASE_CHECKING || (*engine)->check_id != check_id)
            continue;
        (*engine)->checks_pending--;
        rf_get_problems(body, &(*engine)->problems);
        return rf_reader_done(body) ? REFIT_OK : rf_fail_malformed(error, "result of a check");
    }
    return REFIT_OK;
}

static int count_enrolled(const rf_update *update)
{
    int count = 0;
    RF_EACH (engine, &update->roster->engines)
        if ((*engine)->phase != RF_PHASE_OUTSIDE)
            count += (*engine)->world_size;
    return count;
}

static refit_status offer(rf_update *update, rf_engine *engine, refit_error *error)
{
    const rf_roster *roster = update->roster;
    int receivers = count_enrolled(update);
    engine->phase = RF_PHASE_VALIDATING;
    for (int rank = 0; rank < engine->world_size; rank++) {
        rf_writer message = rf_message_start(RF_MSG_OFFER, update->ticket);
        rf_put_int(&message, update->version);
        rf_put_int(&message, update->seats_offered++);
        rf_put_int(&message, receivers);
        rf_put_int(&message, rf_update_order(update)->kind);
        rf_put_int(&message, rf_update_order(update)->verifies);
        rf_put_u64(&message, update->base);
        rf_put_int(&message, roster->world_size);
        for (int sender = 0; sender < roster->world_size; sender++) {
            rf_put_u64(&message, roster->ranks[sender].ticket);
            rf_put_u64(&message, roster->ranks[sender].layout_id);
            rf_put_contact(&message, &roster->ranks[sender].contact);
        }
        engine->members[rank].stage = RF_STAGE_OFFERED;
        RF_TRY(rf_link_send(engine->members[rank].link, message, error));
    }
    return REFIT_OK;
}

/* Has every sender rank look for sources that the engine's plans leave without a taker. */
static refit_status start_check(rf_update *update, rf_engine *engine, refit_error *error)
{
    const rf_roster *roster = update->roster;
    engine->phase = RF_PHASE_CHECKING;
    engine->checks_pending = 0;
    if (!engine->needs_check)
        return REFIT_OK;

    uint64_t plan_ids[REFIT_MAX_RANKS];
    for (int rank = 0; rank < engine->world_size; rank++)
        plan_ids[rank] = engine->members[rank].plan_id;
    engine->check_id = rf_random_id();
    for (int sender = 1; sender < roster->world_size; sender++, engine->checks_pending++) {
        rf_writer check = rf_message_start(RF_MSG_CHECK, roster->ranks[sender].ticket);
        rf_put_u64(&check, engine->check_id);
        rf_put_int(&check, engine->world_size);
        for (int rank = 0; rank < engine->world_size; rank++)
            rf_put_u64(&check, plan_ids[rank]);
        RF_TRY(rf_link_send(roster->ranks[sender].link, check, error));
    }
    return rf_station_check(update->station, plan_ids, (size_t)engine->world_size,
                            &engine->problems, error);
}

static refit_status order(rf_update *update, rf_engine *engine, rf_message_type type,
                          rf_phase phase, refit_error *error)
{
    engine->phase = phase;
    for (int rank = 0; rank < engine->world_size; rank++)
        RF_TRY(rf_link_send(engine->members[rank].link, rf_message_start(type, update->ticket),
                            error));
    return REFIT_OK;
}

refit_status rf_update_let_write(rf_update *update, rf_engine *engine, refit_error *error)
{
    bool dry = rf_update_order(update)->kind == RF_UPDATE_DRY_RUN;
    return order(update, engine, RF_MSG_GO, dry ? RF_PHASE_ENDED : RF_PHASE_WRITING, error);
}

static refit_status finish_check(rf_update *update, rf_engine *engine, refit_error *error)
{
    if (!rf_problems_any(&engine->problems)) {
        engine->phase = RF_PHASE_QUEUED;
        return engine->legs.count > 0 ? REFIT_OK : rf_update_let_write(update, engine, error);
    }
    refit_status status = rf_problems_refuse(&engine->problems, engine->name, error);
    rf_update_fail_engine(update, engine, status, error->message);
    return REFIT_OK;
}

static refit_status advance_engine(rf_update *update, rf_engine *engine, refit_error *error)
{
    if (engine->phase == RF_PHASE_MUSTERING && rf_engine_is_empty(engine))
        engine->phase = RF_PHASE_OUTSIDE;
    if (engine->phase == RF_PHASE_MUSTERING &&
        rf_engine_count_present(engine) == engine->world_size)
        RF_TRY(offer(update, engine, error));
    if (engine->phase == RF_PHASE_VALIDATING && rf_engine_has_reached(engine, RF_STAGE_ACCEPTED))
        RF_TRY(start_check(update, engine, error));
    if (engine->phase == RF_PHASE_CHECKING && engine->checks_pending == 0)
        RF_TRY(finish_check(update, engine, error));
    if (engine->phase == RF_PHASE_WRITING && rf_engine_has_reached(engine, RF_STAGE_WRITTEN)) {
        update->published = true;
        RF_TRY(order(update, engine, RF_MSG_COMMIT, RF_PHASE_COMMITTING, error));
    }
    if (engine->phase == RF_PHASE_COMMITTING && rf_engine_has_reached(engine, RF_STAGE_COMMITTED))
        engine->phase = RF_PHASE_ENDED;
    return REFIT_OK;
}

static bool has_quorum(const rf_update *update)
{
    return rf_roster_count_present(update->roster) >= update->quorum;
}

/* A refused receiver does not disturb an update that can go ahead without it. Otherwise it is the
 * likely reason why someone is missing, and waiting would only hide that. */
static void settle_contest(rf_update *update, rf_engine *engine)
{
    bool whole = rf_engine_count_present(engine) == engine->world_size;
    if (!engine->contest[0] || engine->phase > RF_PHASE_MUSTERING ||
        (whole && (update->begun || has_quorum(update))))
        return;
    refit_error why;
    rf_set_message(&why, "%s%s%s", engine->contest, whole ? "" : ". Absent from it: rank ",
                   rf_engine_absent(engine).text);
    rf_update_fail_engine(update, engine, REFIT_MISMATCH, why.message);
}

static refit_status check_versions(const rf_roster *roster, refit_error *error)
{
    for (int rank = 1; rank < roster->world_size; rank++)
        if (roster->ranks[rank].version != roster->ranks[0].version)
            return rf_fail(error, REFIT_MISMATCH,
                           "sender rank 0 pushed version %" PRId64 " but rank %d pushed %" PRId64
                           " (-1 stands for the next)",
                           roster->ranks[0].version, rank, roster->ranks[rank].version);
    return REFIT_OK;
}

static refit_status check_orders(const rf_roster *roster, refit_error *error)
{
    for (int rank = 1; rank < roster->world_size; rank++)
        if (roster->ranks[rank].order_fingerprint != roster->ranks[0].order_fingerprint)
            return rf_fail(
                error, REFIT_MISMATCH,
                "sender ranks 0 and %d made different calls: all must plan, verify, push or "
                "stream, and with the same options",
                rank);
    return REFIT_OK;
}

static refit_status try_to_begin(rf_update *update, refit_error *error)
{
    for (int rank = 0; rank < update->roster->world_size; rank++) {
        const rf_trainer_rank *trainer = &update->roster->ranks[rank];
        if (!trainer->ready || (trainer->link && rf_link_hung_up(trainer->link)))
            return REFIT_OK;
    }
    RF_TRY(check_orders(update->roster, error));
    RF_TRY(check_versions(update->roster, error));
    if (!has_quorum(update))
        return REFIT_OK;
    update->begun = true;
    RF_EACH (engine, &update->roster->engines)
        if ((*engine)->phase == RF_PHASE_OUTSIDE)
            (*engine)->phase = RF_PHASE_MUSTERING;
    return REFIT_OK;
}

refit_status rf_update_advance(rf_update *update, refit_error *error)
{
    RF_EACH (engine, &update->roster->engines)
        settle_contest(update, *engine);
    if (!update->begun)
        RF_TRY(try_to_begin(update, error));
    RF_EACH (engine, &update->roster->engines)
        RF_TRY(advance_engine(update, *engine, error));
    if (count_enrolled(update) == 0)
        update->begun = false; /* they all left before their offers: wait for others */
    return REFIT_OK;
}

bool rf_update_is_over(const rf_update *update)
{
    if (!update->begun)
        return update->status != REFIT_OK && !has_quorum(update);
    RF_EACH (engine, &update->roster->engines)
        if ((*engine)->phase != RF_PHASE_OUTSIDE && (*engine)->phase != RF_PHASE_ENDED)
            return false;
    return update->jobs_pending == 0;
}
