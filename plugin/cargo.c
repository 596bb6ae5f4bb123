#include "cargo.h"

#include "base/system.h"

#define REASON_WAIT 0.5

/* A sender that gives up a transfer says why in a message, which is on its way. */
static refit_status await_reason(rf_node *node, rf_origin *origin, refit_error *error)
{
    refit_status status = REFIT_OK;
    for (double end = rf_now() + REASON_WAIT; status == REFIT_OK && rf_now() < end;) {
        rf_message message;
        if (!rf_link_receive(&origin->link, &message)) {
            rf_poller_add_socket(&node->poller, origin->link.socket);
            rf_poller_wait(&node->poller, end - rf_now());
            continue;
        }
        if (message.type == RF_MSG_FAILED)
            status = rf_get_failure(&message.body, NULL, error);
        rf_message_close(&message);
    }
    return status == REFIT_OK ? REFIT_PEER : status;
}

refit_status rf_cargo_take(rf_session *session, size_t sender, rf_reader *body, refit_error *error)
{
    rf_origin *origin = &session->origins.items[sender];
    rf_cargo cargo = rf_get_cargo(body);
    const rf_flow *flow = rf_schedule_find_flow(&session->schedule, (int)sender, cargo.lane);
    if (!flow || !origin->link.remote || session->offer.state != RF_OFFER_TAKEN)
        return rf_fail_malformed(error, "bucket");
    rf_crossing crossing = {&session->node, &origin->link, origin->ticket, &session->communicator,
                            origin->nccl_rank};
    refit_status status = rf_mirror_receive(crossing, &flow->ring, cargo, body, error);
    bool abandoned = status == REFIT_PEER && origin->link.abandoned == origin->ticket;
    return abandoned ? await_reason(&session->node, origin, error) : status;
}
