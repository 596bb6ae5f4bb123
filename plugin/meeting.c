#include "meeting.h"

#include "base/system.h"

static refit_status invite(rf_session *session, const rf_nccl_meeting *ours, refit_error *error)
{
    RF_EACH (origin, &session->origins) {
        if (origin->nccl_rank == 0)
            continue;
        rf_writer message = rf_message_start(RF_MSG_MEET, origin->ticket);
        rf_put_int(&message, origin->nccl_rank);
        rf_put_int(&message, ours->world_size);
        rf_put_meeting(&message, ours);
        RF_TRY(rf_link_send(&origin->link, message, error));
    }
    return REFIT_OK;
}

static refit_status connect_all(rf_session *session, int world_size, refit_error *error)
{
    rf_communicator *communicator = &session->communicator;
    rf_node *node = &session->node;
    rf_nccl_meeting meeting = {.world_size = world_size};
    rf_communicator_close(communicator);
    RF_TRY(rf_nccl_call_meeting(communicator, node->hardware.gpu, &meeting, error));
    RF_TRY(invite(session, &meeting, error));
    RF_TRY(rf_communicator_connect(communicator, node->hardware.gpu, &meeting, error));
    for (double since = rf_now();;) {
        RF_TRY(rf_communicator_poll(communicator, &session->has_met, error));
        if (session->has_met)
            return REFIT_OK;
        RF_TRY(rf_session_pump(session, rf_hardware_patience(since), "connecting NCCL", error));
        communicator->broken = rf_now() - since > node->timeout / 2;
        if (communicator->broken)
            return rf_fail(error, REFIT_TIMEOUT, "NCCL has not connected in %.3g s",
                           node->timeout / 2);
    }
}

refit_status rf_meeting_hold(rf_session *session, refit_error *error)
{
    int world_size = 1;
    RF_EACH (origin, &session->origins)
        world_size += origin->nccl_rank > 0;
    if (world_size == 1 || session->has_met)
        return REFIT_OK;
    refit_status status = connect_all(session, world_size, error);
    if (status != REFIT_OK)
        rf_communicator_close(&session->communicator);
    if (!session->communicator.broken)
        return status;
    rf_log_write(&session->node.log, REFIT_LOG_WARNING, "using TCP from now on: %.500s",
                 error->message);
    rf_schedule_free(&session->schedule);
    return rf_session_pulse(session, error);
}
