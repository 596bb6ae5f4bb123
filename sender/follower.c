#include "follower.h"

#define REDIAL_SECONDS 0.005

typedef struct follower {
    rf_station *station;
    rf_node *node;
    rf_link *leader;
    uint64_t ticket;
    int64_t version;
    bool ended; /* by rank 0, which therefore needs no report of a failure */
    refit_error *error;
} follower;

static refit_status dial_leader(follower *f, refit_error *error)
{
    if (rf_link_is_open(f->leader))
        return REFIT_OK;
    RF_TRY(rf_link_dial(f->leader, f->node->zmq, &f->node->endpoint, 0, NULL, error));
    if (!rf_link_is_open(f->leader))
        return REFIT_OK;
    rf_writer enlist = rf_message_start(RF_MSG_ENLIST, f->ticket);
    rf_put_int(&enlist, RF_PROTOCOL_VERSION);
    rf_put_int(&enlist, f->node->rank);
    rf_put_int(&enlist, f->node->world_size);
    rf_put_contact(&enlist, &f->station->hub.contact);
    refit_status status = rf_link_send(f->leader, enlist, error);
    if (status != REFIT_OK)
        rf_link_close(f->leader); /* an open link is taken for an enlisted one */
    return status;
}

static refit_status report_ready(follower *f)
{
    RF_TRY(dial_leader(f, f->error));
    while (!rf_link_is_open(f->leader)) {
        RF_TRY(rf_node_check_deadline(f->node, "connecting", f->error));
        rf_link_watch(f->leader, &f->node->poller);
        RF_TRY(rf_node_wait(f->node, REDIAL_SECONDS, f->error));
        RF_TRY(dial_leader(f, f->error));
    }
    rf_writer ready = rf_message_start(RF_MSG_READY, f->ticket);
    rf_put_int(&ready, f->version);
    rf_put_u64(&ready, f->station->supply.source.layout_id);
    rf_put_u64(&ready, f->station->gather.communicator.id);
    rf_put_u64(&ready, rf_order_fingerprint(&f->station->supply.order));
    return rf_link_send(f->leader, ready, f->error);
}

static refit_status check_engine(follower *f, rf_reader *body)
{
    uint64_t check_id = rf_get_u64(body), plan_ids[REFIT_MAX_RANKS];
    size_t count = rf_get_count(body, REFIT_MAX_RANKS);
    for (size_t rank = 0; rank < count; rank++)
        plan_ids[rank] = rf_get_u64(body);
    if (!rf_reader_done(body))
        return rf_fail_malformed(f->error, "request to check an engine");

    rf_problems problems;
    rf_problems_clear(&problems);
    RF_TRY(rf_station_check(f->station, plan_ids, count, &problems, f->error));
    rf_writer checked = rf_message_start(RF_MSG_CHECKED, f->ticket);
    rf_put_u64(&checked, check_id);
    rf_put_problems(&checked, &problems);
    return rf_link_send(f->leader, checked, f->error);
}

static refit_status obey(follower *f, rf_message *message)
{
    rf_reader *body = &message->body;
    if (message->type != RF_MSG_END && message->ticket != f->ticket)
        return REFIT_OK;
    switch (message->type) {
    case RF_MSG_PULSE:
        rf_node_take_pulse(f->node, body);
        return rf_link_send(f->leader, rf_message_start(RF_MSG_PULSE, f->ticket), f->error);
    case RF_MSG_CHECK:
        return check_engine(f, body);
    case RF_MSG_CONNECT:
    case RF_MSG_GATHER:
    case RF_MSG_STREAM:
        return rf_station_take_job(f->station, message->type, body, f->error);
    case RF_MSG_FORECAST:
        if (!rf_get_forecast(body, &f->station->forecast))
            return rf_fail_memory(f->error, "a plan");
        return body->failed ? rf_fail_malformed(f->error, "plan") : REFIT_OK;
    case RF_MSG_DONE:
        f->ended = true;
        f->version = rf_get_int(body, 0, INT64_MAX);
        rf_get_tally(body, &f->node->tally);
        return rf_reader_done(body) ? REFIT_OK : rf_fail_malformed(f->error, "report");
    case RF_MSG_FAILED: {
        bool refused;
        refit_status status = rf_get_failure(body, &refused, f->error);
        f->ended = true;
        if (refused)
            rf_link_close(f->leader); /* so that the next push enlists again */
        return status;
    }
    default:
        return rf_fail_malformed(f->error, "message");
    }
}

/* Stops at the end of this update, for rank 0 may have ended the next one too. */
static refit_status hear_leader(follower *f)
{
    if (f->node->poller.stirred)
        rf_link_read_lifeline(f->leader);
    for (rf_message message; !f->ended && rf_link_receive(f->leader, &message);) {
        refit_status status = obey(f, &message);
        rf_message_close(&message);
        RF_TRY(status);
    }
    if (f->ended || !rf_link_gone(f->leader))
        return REFIT_OK;
    f->ended = true;
    rf_set_message(f->error, "sender rank 0 %s", rf_link_fate(f->leader));
    rf_link_close(f->leader);
    return REFIT_PEER;
}

static refit_status serve_receivers(follower *f)
{
    for (;;) {
        rf_link *from;
        rf_message unexpected;
        RF_TRY(rf_station_receive(f->station, &from, &unexpected, f->error));
        if (!from)
            break;
        rf_message_close(&unexpected);
    }
    rf_station_reap(f->station, NULL, NULL);
    return REFIT_OK;
}

static refit_status follow(follower *f)
{
    RF_TRY(report_ready(f));
    while (!f->ended) {
        RF_TRY(rf_node_check_deadline(f->node, "pushing", f->error));
        rf_link_watch(f->leader, &f->node->poller);
        RF_TRY(rf_station_work(f->station, f->error));
        if (rf_gather_take_finished(&f->station->gather))
            RF_TRY(rf_link_send(f->leader, rf_message_start(RF_MSG_GATHERED, f->ticket), f->error));
        RF_TRY(serve_receivers(f));
        RF_TRY(hear_leader(f));
    }
    return REFIT_OK;
}

/* Finishes a call that is under way, but does not wait for rank 0 to start listening. */
static void report_failure(follower *f, refit_status status)
{
    while (dial_leader(f, NULL) == REFIT_OK && f->leader->dialling) {
        rf_link_watch(f->leader, &f->node->poller);
        rf_poller_wait(&f->node->poller, REDIAL_SECONDS);
    }
    if (rf_link_is_open(f->leader))
        rf_link_send(f->leader, rf_failure_message(f->ticket, status, false, f->error->message),
                     NULL);
}

refit_status rf_follow(rf_station *station, rf_link *leader, refit_status status, int64_t *version,
                       refit_error *error)
{
    follower f = {.station = station,
                  .node = &station->supply.node,
                  .leader = leader,
                  .ticket = station->supply.ticket,
                  .version = *version,
                  .error = error};
    if (status == REFIT_OK)
        status = follow(&f);
    if (status != REFIT_OK && !f.ended)
        report_failure(&f, status);
    if (status != REFIT_OK && rf_link_hung_up(leader))
        rf_link_close(leader); /* or the next push would fail for the same reason */
    *version = f.version;
    return status;
}
