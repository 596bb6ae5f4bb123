#include "coordinator.h"
#include "follower.h"

#include <inttypes.h>
#include <stdlib.h>

/* Leaves room to count up from any version. */
#define MAX_VERSION (INT64_C(1) << 62)

struct refit_sender {
    rf_station station;
    rf_coordinator coordinator; /* on rank 0 */
    rf_link leader;             /* on the other ranks */
};

static refit_status open_sender(refit_sender *sender, const refit_sender_config *config,
                                refit_error *error)
{
    RF_TRY(rf_station_open(&sender->station, config, error));
    if (config->receivers < 0)
        return rf_fail(error, REFIT_INVALID, "receivers is %d; it must be positive",
                       config->receivers);
    sender->coordinator.quorum = RF_MAX(config->receivers, 1);
    return rf_roster_init(&sender->coordinator.roster, sender->station.supply.node.world_size,
                          error);
}

refit_status refit_sender_open(const refit_sender_config *config, refit_sender **out,
                               refit_error *error)
{
    refit_sender_config whole = {0};
    RF_TRY(
        rf_take_config(&whole, sizeof whole, offsetof(refit_sender_config, stream), config, error));
    refit_sender *sender = calloc(1, sizeof *sender);
    if (!sender)
        return rf_fail_memory(error, "a sender");
    refit_status status = open_sender(sender, &whole, error);
    if (status == REFIT_OK)
        *out = sender;
    else
        refit_sender_close(sender);
    return status;
}

static refit_status run(refit_sender *sender, rf_update_kind kind, refit_push_options *options,
                        refit_error *error)
{
    rf_station *station = &sender->station;
    int64_t *version = &options->version;
    RF_TRY(rf_node_check_process(&station->supply.node, error));
    refit_status status = rf_station_begin(station, kind, options, error);
    if (status == REFIT_OK && (*version < REFIT_NEXT_VERSION || *version > MAX_VERSION))
        status = rf_fail(error, REFIT_INVALID, "version is %" PRId64 "; it must be from 0 to 2^62",
                         *version);
    status = station->supply.node.rank == 0
                 ? rf_coordinate(&sender->coordinator, station, status, version, error)
                 : rf_follow(station, &sender->leader, status, version, error);
    rf_station_end(station, status);
    return status;
}

refit_status refit_sender_push_with(refit_sender *sender, const refit_push_options *options,
                                    const refit_report **report, refit_error *error)
{
    refit_push_options whole = {0};
    RF_TRY(rf_take_config(&whole, sizeof whole, sizeof whole, options, error));
    refit_error cause; /* peers need the text even if the caller does not */
    refit_status status =
        run(sender, whole.next ? RF_UPDATE_STREAM : RF_UPDATE_PIECES, &whole, &cause);
    if (status != REFIT_OK)
        return rf_fail(error, status, "%s", cause.message);
    if (report)
        *report = rf_station_report(&sender->station, whole.version);
    return REFIT_OK;
}

refit_status refit_sender_push(refit_sender *sender, int64_t version, const refit_report **report,
                               refit_error *error)
{
    refit_push_options options = {.size = sizeof options, .version = version};
    return refit_sender_push_with(sender, &options, report, error);
}

refit_status refit_sender_verify(refit_sender *sender, refit_error *error)
{
    refit_error cause;
    refit_push_options options = {.version = REFIT_NEXT_VERSION, .verify = true};
    refit_status status = run(sender, RF_UPDATE_DRY_RUN, &options, &cause);
    return status == REFIT_OK ? REFIT_OK : rf_fail(error, status, "%s", cause.message);
}

refit_status refit_sender_plan(refit_sender *sender, const refit_plan **plan, refit_error *error)
{
    refit_error cause;
    refit_push_options options = {.version = REFIT_NEXT_VERSION};
    refit_status status = run(sender, RF_UPDATE_DRY_RUN, &options, &cause);
    if (status == REFIT_OK || status == REFIT_MISMATCH)
        *plan = rf_forecast_finish(&sender->station.forecast);
    return status == REFIT_OK ? REFIT_OK : rf_fail(error, status, "%s", cause.message);
}

void refit_sender_close(refit_sender *sender)
{
    if (!sender || rf_node_is_inherited(&sender->station.supply.node))
        return;
    rf_link_close(&sender->leader);
    rf_roster_free(&sender->coordinator.roster);
    rf_station_close(&sender->station);
    free(sender);
}
