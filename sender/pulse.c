#include "pulse.h"

#include "base/system.h"

#include <inttypes.h>

#define SILENT_TICKS 4

#define BLAME(update, ...)                                                                         \
    rf_append((update)->node->stall, sizeof(update)->node->stall, __VA_ARGS__)

static bool is_silent(const rf_update *update, double pinged_at)
{
    return pinged_at > 0 && rf_now() - pinged_at > SILENT_TICKS * rf_node_tick(update->node);
}

static bool blame_trainer(const rf_update *update)
{
    for (int rank = 1; rank < update->roster->world_size; rank++) {
        const rf_trainer_rank *trainer = &update->roster->ranks[rank];
        if (!trainer->ready || is_silent(update, trainer->pinged_at)) {
            BLAME(update, "sender rank %d %s", rank,
                  trainer->ready ? "is not answering" : "has not called push");
            return true;
        }
    }
    return false;
}

static bool blame_absence(const rf_update *update)
{
    if (!update->begun)
        BLAME(update, "%d of %d receivers have joined at %s",
              rf_roster_count_present(update->roster), update->quorum, update->node->endpoint.text);
    RF_EACH (each, &update->roster->engines) {
        const rf_engine *engine = *each;
        bool awaited = update->begun ? engine->phase == RF_PHASE_MUSTERING
                                     : rf_engine_count_present(engine) < engine->world_size;
        if (awaited)
            BLAME(update, "%sengine '%.100s' lacks rank %s", update->node->stall[0] ? "; " : "",
                  engine->name, rf_engine_absent(engine).text);
    }
    return update->node->stall[0];
}

static rf_stage awaited_stage(const rf_engine *engine)
{
    if (engine->phase == RF_PHASE_COMMITTING)
        return RF_STAGE_COMMITTED;
    return engine->phase == RF_PHASE_WRITING ? RF_STAGE_WRITTEN : RF_STAGE_ACCEPTED;
}

static void blame_member(const rf_update *update, rf_seat seat)
{
    const rf_member *member = seat.member;
    BLAME(update, "%s ", rf_seat_label(seat).text);
    if (seat.engine->phase == RF_PHASE_COMMITTING)
        BLAME(update, "has not confirmed its commit");
    else if (seat.engine->phase == RF_PHASE_WRITING || member->done_bytes > 0)
        BLAME(update,
              "stalled while writing; it last reported bucket %" PRIu64 " and %" PRIu64 " bytes",
              member->buckets, member->done_bytes);
    else
        BLAME(update, "has not called pull, or stalled while validating");
}

static bool blame_laggard(const rf_update *update, bool only_silent)
{
    RF_EACH (each, &update->roster->engines) {
        rf_engine *engine = *each;
        for (int rank = 0; rf_engine_is_busy(engine) && rank < engine->world_size; rank++) {
            rf_member *member = &engine->members[rank];
            if (member->stage < awaited_stage(engine) &&
                (!only_silent || is_silent(update, member->pinged_at))) {
                blame_member(update, (rf_seat){engine, member});
                return true;
            }
        }
    }
    return false;
}

static bool blame_nccl(const rf_update *update)
{
    if (update->jobs_pending > 0)
        BLAME(update, "%d sender ranks are still connecting or gathering over NCCL",
              update->jobs_pending);
    return update->jobs_pending > 0;
}

void rf_pulse_find_stall(const rf_update *update)
{
    update->node->stall[0] = '\0';
    if (!blame_trainer(update) && !blame_laggard(update, true) && !blame_absence(update) &&
        !blame_nccl(update) && !blame_laggard(update, false))
        BLAME(update, "the senders are checking the plans");
}

static refit_status ping(const rf_update *update, rf_link *link, uint64_t ticket, double *pinged_at,
                         refit_error *error)
{
    if (!link || *pinged_at > 0)
        return REFIT_OK;
    *pinged_at = rf_now();
    return rf_link_send(link, rf_node_make_pulse(update->node, ticket), error);
}

refit_status rf_pulse_everyone(const rf_update *update, refit_error *error)
{
    rf_pulse_find_stall(update);
    for (int rank = 1; rank < update->roster->world_size; rank++) {
        rf_trainer_rank *trainer = &update->roster->ranks[rank];
        RF_TRY(ping(update, trainer->link, trainer->ticket, &trainer->pinged_at, error));
    }
    RF_EACH (each, &update->roster->engines) {
        rf_engine *engine = *each;
        for (int rank = 0; rf_engine_is_busy(engine) && rank < engine->world_size; rank++) {
            rf_member *member = &engine->members[rank];
            RF_TRY(ping(update, member->link, update->ticket, &member->pinged_at, error));
        }
    }
    return REFIT_OK;
}
