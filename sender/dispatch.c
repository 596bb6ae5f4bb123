#include "dispatch.h"

#include "base/system.h"

#include <stdlib.h>

/* Gives every rank the job, this one too, and frees `fields`. */
static refit_status give_job(rf_update *update, rf_message_type type, rf_writer fields,
                             refit_error *error)
{
    const rf_roster *roster = update->roster;
    refit_status status = fields.failed ? rf_fail_memory(error, "a message") : REFIT_OK;
    for (int rank = 1; status == REFIT_OK && rank < roster->world_size; rank++) {
        rf_writer order = rf_message_start(type, roster->ranks[rank].ticket);
        rf_put_all(&order, &fields);
        status = rf_link_send(roster->ranks[rank].link, order, error);
    }
    rf_reader body = rf_reader_of(&fields);
    if (status == REFIT_OK)
        status = rf_station_take_job(update->station, type, &body, error);
    update->jobs_pending = type == RF_MSG_STREAM ? 0 : roster->world_size;
    rf_writer_free(&fields);
    return status;
}

static bool ranks_are_connected(const rf_roster *roster)
{
    for (int rank = 0; rank < roster->world_size; rank++)
        if (roster->ranks[rank].communicator_id != roster->ranks[0].communicator_id)
            return false;
    return roster->ranks[0].communicator_id != 0;
}

static refit_status order_connection(rf_update *update, refit_error *error)
{
    rf_nccl_meeting meeting;
    RF_TRY(rf_nccl_call_meeting(&update->station->gather.communicator, update->node->hardware.gpu,
                                &meeting, error));
    for (int rank = 0; rank < update->roster->world_size; rank++)
        update->roster->ranks[rank].communicator_id = meeting.id;
    rf_writer fields = {0};
    rf_put_meeting(&fields, &meeting);
    return give_job(update, RF_MSG_CONNECT, fields, error);
}

static bool list_legs(const rf_roster *roster, rf_legs *legs)
{
    RF_EACH (engine, &roster->engines)
        for (size_t i = 0; (*engine)->phase == RF_PHASE_QUEUED && i < (*engine)->legs.count; i++)
            if (!RF_APPEND(legs, (*engine)->legs.items[i]))
                return false;
    return true;
}

static refit_status order_gathering(rf_update *update, refit_error *error)
{
    rf_legs legs = {0};
    rf_writer fields = {.failed = !list_legs(update->roster, &legs)};
    rf_put_legs(&fields, &legs);
    free(legs.items);
    RF_TRY(give_job(update, RF_MSG_GATHER, fields, error));
    RF_EACH (engine, &update->roster->engines)
        if ((*engine)->phase == RF_PHASE_QUEUED)
            RF_TRY(rf_update_let_write(update, *engine, error));
    return REFIT_OK;
}

static bool any_is_in(const rf_roster *roster, rf_phase first, rf_phase last)
{
    RF_EACH (engine, &roster->engines)
        if ((*engine)->phase >= first && (*engine)->phase <= last)
            return true;
    return false;
}

static refit_status order_stream_if_due(rf_update *update, refit_error *error)
{
    const rf_roster *roster = update->roster;
    if (update->streaming || any_is_in(roster, RF_PHASE_MUSTERING, RF_PHASE_QUEUED) ||
        !any_is_in(roster, RF_PHASE_WRITING, RF_PHASE_WRITING))
        return REFIT_OK;
    update->streaming = true;
    rf_writer fields = {0};
    RF_EACH (each, &roster->engines) {
        const rf_engine *engine = *each;
        if (engine->phase != RF_PHASE_WRITING)
            continue;
        rf_put_int(&fields, engine->world_size);
        for (int rank = 0; rank < engine->world_size; rank++)
            rf_put_u64(&fields, engine->members[rank].plan_id);
    }
    return give_job(update, RF_MSG_STREAM, fields, error);
}

refit_status rf_dispatch_advance(rf_update *update, refit_error *error)
{
    if (rf_update_order(update)->kind == RF_UPDATE_STREAM)
        return order_stream_if_due(update, error);
    update->jobs_pending -= rf_gather_take_finished(&update->station->gather);
    if (update->jobs_pending > 0 || !any_is_in(update->roster, RF_PHASE_QUEUED, RF_PHASE_QUEUED))
        return REFIT_OK;
    return ranks_are_connected(update->roster) ? order_gathering(update, error)
                                               : order_connection(update, error);
}
