#include "membership.h"

#include <inttypes.h>

/* A receiver may close between updates. Dying, or closing in the middle of one, is a failure. */
static void vacate(rf_update *update, rf_seat seat, bool replaced)
{
    const rf_link *link = seat.member->link;
    seat.member->link = NULL;
    rf_log_write(&update->node->log, link->said_goodbye ? REFIT_LOG_INFO : REFIT_LOG_WARNING,
                 "%s %s", rf_seat_label(seat).text, rf_link_fate(link));
    if (seat.member->stage == RF_STAGE_COMMITTED ||
        (!rf_engine_is_busy(seat.engine) && (link->said_goodbye || replaced)))
        return;
    refit_error why;
    rf_set_message(&why, "%s %s", rf_seat_label(seat).text, rf_link_fate(link));
    rf_update_fail_engine(update, seat.engine, REFIT_PEER, why.message);
}

/* Someone joining means that the engine is restarting, so its other dead ranks are awaited too. */
static void make_room(rf_update *update, rf_engine *engine)
{
    for (int rank = 0; rank < engine->world_size; rank++) {
        rf_member *member = &engine->members[rank];
        if (member->link && rf_link_hung_up(member->link))
            vacate(update, (rf_seat){engine, member}, true);
    }
}

/* Reads what both introductions start with. */
static refit_status get_place(rf_reader *body, int *rank, int *world_size, refit_error *error)
{
    uint64_t protocol = rf_get_u64(body);
    if (protocol != RF_PROTOCOL_VERSION)
        return rf_fail(error, REFIT_PEER,
                       "sender rank 0 speaks protocol %d and a peer %" PRIu64
                       "; install the same librefit on both",
                       RF_PROTOCOL_VERSION, protocol);
    *rank = (int)rf_get_int(body, 0, REFIT_MAX_RANKS - 1);
    *world_size = (int)rf_get_int(body, *rank + 1, REFIT_MAX_RANKS);
    return body->failed ? rf_fail_malformed(error, "introduction") : REFIT_OK;
}

static refit_status seat_receiver(rf_update *update, rf_link *link, rf_reader *body,
                                  refit_error *error)
{
    int rank, world_size;
    char name[REFIT_MAX_NAME_BYTES + 1];
    RF_TRY(get_place(body, &rank, &world_size, error));
    rf_get_text(body, name, sizeof name);
    if (!rf_reader_done(body))
        return rf_fail_malformed(error, "introduction");
    if (rf_link_hung_up(link))
        return REFIT_OK; /* it came and went before any update */

    rf_engine *engine = rf_roster_engine(update->roster, name);
    if (!engine)
        return rf_fail_memory(error, "an engine");
    make_room(update, engine);
    refit_status status = rf_engine_seat(engine, link, rank, world_size, error);
    if (status == REFIT_OK)
        rf_log_write(&update->node->log, REFIT_LOG_INFO, "%s joined%s",
                     rf_seat_label((rf_seat){engine, &engine->members[rank]}).text,
                     link->remote ? " from another host" : "");
    if (status == REFIT_MISMATCH && !engine->contest[0])
        rf_append(engine->contest, sizeof engine->contest, "%s", error->message);
    return status;
}

/* A rank that was cut off may enlist for a push that has failed without it. Pairing that call with
 * this push would leave the rank one behind for ever. */
static refit_status end_missed_push(rf_trainer_rank *trainer, refit_error *error)
{
    const char *why = "sender rank 0 ended this push while it was cut off from this rank";
    return rf_link_send(trainer->link,
                        rf_failure_message(trainer->ticket++, REFIT_PEER, false, why), error);
}

static refit_status seat_trainer(rf_update *update, rf_link *link, rf_message *message,
                                 refit_error *error)
{
    int rank, world_size;
    RF_TRY(get_place(&message->body, &rank, &world_size, error));
    rf_contact contact = rf_get_contact(&message->body);
    if (!rf_reader_done(&message->body))
        return rf_fail_malformed(error, "introduction");
    if (world_size != update->roster->world_size)
        return rf_fail(error, REFIT_MISMATCH,
                       "world_size is %d on sender rank 0 but %d on sender rank %d",
                       update->roster->world_size, world_size, rank);
    rf_trainer_rank *trainer = &update->roster->ranks[rank];
    const rf_link *former = trainer->link;
    if (rank == 0 || (former && !rf_link_hung_up(former)))
        return rf_fail(error, REFIT_MISMATCH, "two senders claim rank %d", rank);
    bool is_behind = message->ticket + 1 == trainer->ticket;
    *trainer = (rf_trainer_rank){.link = link, .contact = contact, .ticket = message->ticket};
    if (!former || !update->begun)
        return is_behind ? end_missed_push(trainer, error) : REFIT_OK;
    trainer->ticket--; /* this update is lost with the former one; its call pairs with our next */
    return rf_fail(error, REFIT_PEER, "sender rank %d %s", rank, rf_link_fate(former));
}

refit_status rf_membership_admit(rf_update *update, rf_link *link, rf_message *message,
                                 refit_error *error)
{
    bool trainer = message->type == RF_MSG_ENLIST;
    if (!trainer && message->type != RF_MSG_JOIN)
        return REFIT_OK;
    refit_status status = trainer ? seat_trainer(update, link, message, error)
                                  : seat_receiver(update, link, &message->body, error);
    if (status == REFIT_OK) {
        rf_node_progress(update->node);
        return REFIT_OK;
    }
    if (rf_roster_find_rank(update->roster, link) > 0)
        return status;
    rf_log_write(&update->node->log, REFIT_LOG_WARNING, "refused a peer: %.500s", error->message);
    rf_link_send(link, rf_failure_message(message->ticket, status, true, error->message), NULL);
    bool trainer_is_misconfigured = trainer && !update->begun && update->roster->world_size > 1;
    return trainer_is_misconfigured ? status : REFIT_OK;
}

typedef struct reaping {
    rf_update *update;
    refit_status status;
    refit_error *error;
} reaping;

static bool release(void *context, rf_link *link)
{
    reaping *reap = context;
    rf_roster *roster = reap->update->roster;
    int rank = rf_roster_find_rank(roster, link);
    if (rank > 0) {
        roster->ranks[rank].link = NULL;
        reap->status =
            rf_fail(reap->error, REFIT_PEER, "sender rank %d %s", rank, rf_link_fate(link));
    }
    rf_seat seat = rf_roster_find_seat(roster, link);
    if (seat.engine && seat.member->stage == RF_STAGE_COMMITTED)
        return false; /* this update reached it; the next one will miss it */
    if (seat.engine)
        vacate(reap->update, seat, false);
    return true;
}

refit_status rf_membership_reap(rf_update *update, refit_error *error)
{
    reaping reap = {update, REFIT_OK, error};
    rf_station_reap(update->station, release, &reap);
    return reap.status;
}
