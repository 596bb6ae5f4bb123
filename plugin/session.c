#include "session.h"

#include "base/system.h"
#include "cargo.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_DIAL_DELAY 0.001
#define LONGEST_DIAL_DELAY 0.05

refit_status rf_session_open(rf_session *session, const refit_receiver_config *config,
                             refit_error *error)
{
    session->config = *config;
    rf_node_config common = {&config->options, config->stream, config->key, config->log};
    RF_TRY(rf_node_open(&session->node, common,
                        config->load ? RF_WRITTEN_OR_DELIVERED : RF_WRITTEN_TO, error));
    const char *engine = config->engine ? config->engine : "default";
    if (strlen(engine) > REFIT_MAX_NAME_BYTES)
        return rf_fail(error, REFIT_INVALID, "the engine's name is longer than %d bytes",
                       REFIT_MAX_NAME_BYTES);
    rf_append(session->engine, sizeof session->engine, "%s", engine);
    return RF_APPEND(&session->origins, (rf_origin){0}) ? REFIT_OK
                                                        : rf_fail_memory(error, "a receiver");
}

/* Drops the plan and every mapping, and closes the links from rank `first` on. */
static void forget_senders(rf_session *session, size_t first)
{
    rf_schedule_free(&session->schedule);
    session->streams_are_alike = session->has_met = false;
    for (size_t rank = 0; rank < session->origins.count; rank++) {
        rf_origin_forget(&session->origins.items[rank]);
        if (rank >= first)
            rf_link_close(&session->origins.items[rank].link);
    }
    session->origins.count = RF_MIN(session->origins.count, 1);
}

void rf_session_close(rf_session *session)
{
    forget_senders(session, 0);
    free(session->origins.items);
    rf_communicator_close(&session->communicator);
    rf_node_close(&session->node);
}

/* The first failure is the cause; later ones follow from it. */
static void set_failure(rf_session *session, refit_status status, const refit_error *why)
{
    if (rf_session_has_failed(session))
        return;
    bool standing = session->refused || !rf_link_is_open(&rf_session_leader(session)->link);
    session->failure = status;
    session->missed_at = session->pulling_since > 0 || standing ? 0 : rf_now();
    rf_set_message(&session->failure_text, "%s", why->message);
}

refit_status rf_session_take_failure(rf_session *session, refit_error *error)
{
    refit_status status = session->failure;
    session->failure = REFIT_OK;
    session->refused = false;
    return status == REFIT_OK ? status
                              : rf_fail(error, status, "%s", session->failure_text.message);
}

static refit_status join(rf_session *session, refit_error *error)
{
    rf_node *node = &session->node;
    rf_link *link = &rf_session_leader(session)->link;
    RF_TRY(rf_link_dial(link, node->zmq, &node->endpoint, 0, NULL, error));
    if (!rf_link_is_open(link))
        return REFIT_OK;
    rf_log_write(&node->log, REFIT_LOG_INFO, "found a sender at %s, on %s host",
                 node->endpoint.text, link->remote ? "another" : "this");
    session->dial_delay = 0;
    session->failure = REFIT_OK; /* news of the last sender is stale now */
    rf_writer message = rf_message_start(RF_MSG_JOIN, 0);
    rf_put_int(&message, RF_PROTOCOL_VERSION);
    rf_put_int(&message, node->rank);
    rf_put_int(&message, node->world_size);
    rf_put_text(&message, session->engine);
    return rf_link_send(link, message, error);
}

static bool wants_to_dial(const rf_session *session)
{
    return !rf_link_is_open(&rf_session_leader(session)->link) && !session->refused &&
           !(session->pulling_since > 0 && rf_session_has_failed(session));
}

static void dial_if_due(rf_session *session)
{
    bool dialling = rf_session_leader(session)->link.dialling;
    if (!dialling && (!wants_to_dial(session) || rf_now() < session->dial_at))
        return;
    session->dial_delay = RF_MIN(2 * session->dial_delay + FIRST_DIAL_DELAY, LONGEST_DIAL_DELAY);
    refit_error why;
    refit_status status = join(session, &why);
    if (status != REFIT_OK) {
        forget_senders(session, 0);
        set_failure(session, status, &why);
    }
    session->dial_at = rf_now() + session->dial_delay;
}

/* A rank that has hung up is in no new offer, which must mean its successor. */
static bool has_lost_a_follower(const rf_session *session)
{
    for (size_t rank = 1; rank < session->origins.count; rank++)
        if (rf_link_hung_up(&session->origins.items[rank].link))
            return true;
    return false;
}

static refit_status take_offer(rf_session *session, rf_message *message, refit_error *error)
{
    rf_reader *body = &message->body;
    rf_offer offer = {.state = RF_OFFER_PENDING};
    offer.version = rf_get_int(body, 0, INT64_MAX);
    offer.seat = (int)rf_get_int(body, 0, INT32_MAX);
    offer.receivers = (int)rf_get_int(body, 1, INT32_MAX / 2);
    offer.kind = (rf_update_kind)rf_get_int(body, 0, RF_UPDATE_KINDS - 1);
    offer.verifies = rf_get_int(body, 0, 1);
    offer.base = rf_get_u64(body);
    size_t senders = (size_t)rf_get_int(body, 1, REFIT_MAX_RANKS);
    if (senders != session->origins.count || has_lost_a_follower(session))
        forget_senders(session, 1);
    while (session->origins.count < senders)
        if (!RF_APPEND(&session->origins, (rf_origin){0}))
            return rf_fail_memory(error, "a sender");
    RF_EACH (origin, &session->origins) {
        origin->ticket = (uint64_t)rf_get_int(body, 1, INT64_MAX);
        origin->offered_layout_id = (uint64_t)rf_get_int(body, 1, INT64_MAX);
        origin->contact = rf_get_contact(body);
        origin->awaited = 0;
        rf_origin_forget_stream(origin);
    }
    if (!rf_reader_done(body) || rf_session_leader(session)->ticket != message->ticket)
        return rf_fail_malformed(error, "offer");
    session->offer = offer;
    session->failure = REFIT_OK;
    return REFIT_OK;
}

/* Rank 0 has ended an update, perhaps before offering it, or has refused to let us join. */
static refit_status take_verdict(rf_session *session, rf_message *message, refit_error *error)
{
    rf_offer *offer = &session->offer;
    bool refusal;
    refit_status status = rf_get_failure(&message->body, &refusal, error);
    bool offered = message->ticket == rf_session_leader(session)->ticket;
    if (!refusal && offered != (offer->state != RF_OFFER_NONE))
        return REFIT_OK; /* about an update that we are not in, or have left */
    session->refused |= refusal;
    if (offer->state == RF_OFFER_PENDING)
        offer->state = RF_OFFER_NONE;
    return session->pulling_since > 0 || status != REFIT_TIMEOUT ? status : REFIT_OK;
}

static refit_status hear_leader(rf_session *session, rf_message *message, refit_error *error)
{
    rf_offer *offer = &session->offer;
    switch (message->type) {
    case RF_MSG_PULSE:
        rf_node_take_pulse(&session->node, &message->body);
        offer->pinged = true;
        return REFIT_OK;
    case RF_MSG_GO:
        offer->go = true;
        offer->over = offer->kind == RF_UPDATE_DRY_RUN;
        return REFIT_OK;
    case RF_MSG_COMMIT:
        if (!offer->written)
            return rf_fail(error, REFIT_PEER,
                           "the sender ordered a commit before sending the data");
        offer->over = true;
        return REFIT_OK;
    default:
        return rf_origin_hear(rf_session_leader(session), message, error);
    }
}

static refit_status hear(rf_session *session, size_t rank, rf_message *message, refit_error *error)
{
    rf_origin *origin = &session->origins.items[rank];
    if (message->type == RF_MSG_END)
        return rf_fail_malformed(error, "message");
    if (rank == 0 && message->type == RF_MSG_FAILED)
        return take_verdict(session, message, error);
    if (rank == 0 && message->type == RF_MSG_OFFER && session->offer.state != RF_OFFER_TAKEN)
        return take_offer(session, message, error);
    if (session->offer.state == RF_OFFER_NONE || message->ticket != origin->ticket)
        return REFIT_OK;
    if (message->type == RF_MSG_FAILED)
        return rf_get_failure(&message->body, NULL, error);
    if (message->type != RF_MSG_PULSE)
        rf_node_progress(&session->node);
    if (message->type == RF_MSG_CARGO)
        return rf_cargo_take(session, rank, &message->body, error);
    if (message->type == RF_MSG_BUCKET || message->type == RF_MSG_LAST)
        return rf_origin_hear_stream(origin, message, error);
    return rank == 0 ? hear_leader(session, message, error)
                     : rf_origin_hear(origin, message, error);
}

/* What follows the end of the update in hand may be the next offer, so it is left in the queue. */
static bool must_return(const rf_session *session)
{
    return session->offer.state == RF_OFFER_TAKEN &&
           (session->failure != REFIT_OK || session->offer.over);
}

static void hear_origin(rf_session *session, size_t rank)
{
    rf_message message;
    while (!must_return(session) && rf_link_receive(&session->origins.items[rank].link, &message)) {
        refit_error why;
        refit_status status = hear(session, rank, &message, &why);
        rf_message_close(&message);
        if (status != REFIT_OK)
            set_failure(session, status, &why);
    }
}

/* A sender that goes between updates is no failure, unless it dies while a pull waits for it. */
static void lose_sender(rf_session *session, size_t rank)
{
    const rf_link *link = &session->origins.items[rank].link;
    rf_offer *offer = &session->offer;
    bool died_in_pull = !link->said_goodbye && session->pulling_since > 0 &&
                        link->hung_up_at >= session->pulling_since;
    if (offer->state != RF_OFFER_NONE || died_in_pull) {
        refit_error why;
        rf_set_message(&why, "sender rank %zu %s", rank, rf_link_fate(link));
        set_failure(session, REFIT_PEER, &why);
    }
    if (offer->state == RF_OFFER_TAKEN)
        return; /* pull is still using the mappings, and serves again when it is done */
    rf_log_write(&session->node.log, link->said_goodbye ? REFIT_LOG_INFO : REFIT_LOG_WARNING,
                 "sender rank %zu %s", rank, rf_link_fate(link));
    offer->state = RF_OFFER_NONE;
    forget_senders(session, rank == 0 ? 0 : 1);
}

/* An update in hand keeps its mappings: a sender recalls none until its push has ended. */
static bool heeds_recalls(const rf_session *session)
{
    return session->offer.state != RF_OFFER_TAKEN;
}

static void drop_recalled_regions(rf_session *session)
{
    RF_EACH (origin, &session->origins)
        if (rf_origin_drop_recalled_regions(origin))
            rf_schedule_free(&session->schedule);
}

void rf_session_serve(rf_session *session, bool stirred)
{
    if (stirred && heeds_recalls(session))
        drop_recalled_regions(session);
    for (size_t rank = 0; rank < session->origins.count; rank++) {
        if (stirred)
            rf_link_read_lifeline(&session->origins.items[rank].link);
        hear_origin(session, rank);
    }
    for (size_t rank = 0; rank < session->origins.count; rank++)
        if (rf_link_gone(&session->origins.items[rank].link))
            lose_sender(session, rank);
    if (session->refused && session->offer.state != RF_OFFER_TAKEN)
        forget_senders(session, 0);
    dial_if_due(session);
}

double rf_session_watch(const rf_session *session, rf_poller *poller)
{
    bool dials = wants_to_dial(session) || rf_session_leader(session)->link.dialling;
    double longest = dials ? RF_MAX(session->dial_at - rf_now(), 0) : INFINITY;
    RF_EACH (origin, &session->origins) {
        rf_link_watch(&origin->link, poller);
        for (size_t i = 0; heeds_recalls(session) && i < origin->imports.count; i++)
            rf_poller_add_fd(poller, origin->imports.items[i].leash);
        if (rf_link_hung_up(&origin->link))
            longest = LONGEST_DIAL_DELAY;
    }
    return longest;
}

refit_status rf_session_pulse(rf_session *session, refit_error *error)
{
    rf_origin *leader = rf_session_leader(session);
    rf_offer *offer = &session->offer;
    rf_writer pulse = rf_message_start(RF_MSG_PULSE, leader->ticket);
    rf_put_u64(&pulse, offer->done_bytes);
    rf_put_u64(&pulse, session->schedule.bytes);
    rf_put_u64(&pulse, offer->buckets);
    offer->pinged = false;
    offer->pulsed_at = rf_now();
    return rf_link_send(&leader->link, pulse, error);
}

refit_status rf_session_pump(rf_session *session, double seconds, const char *doing,
                             refit_error *error)
{
    rf_node *node = &session->node;
    RF_TRY(rf_node_check_deadline(node, doing, error));
    if (session->offer.pinged)
        RF_TRY(rf_session_pulse(session, error));
    rf_session_watch(session, &node->poller);
    RF_TRY(rf_node_wait(node, seconds, error));
    rf_session_serve(session, node->poller.stirred);
    return session->offer.over ? REFIT_OK : rf_session_take_failure(session, error);
}

refit_status rf_session_await_replies(rf_session *session, const char *doing, refit_error *error)
{
    RF_EACH (origin, &session->origins)
        RF_AWAIT(session, !origin->awaited, doing, error);
    return REFIT_OK;
}

static refit_status pump_for_caller(void *session, double seconds, refit_error *error)
{
    return rf_session_pump(session, seconds, "waiting for the caller's stream", error);
}

refit_status rf_session_await_caller(rf_session *session, refit_error *error)
{
    return rf_node_await_caller(&session->node, pump_for_caller, session, error);
}
