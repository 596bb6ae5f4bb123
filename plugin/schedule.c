#include "schedule.h"

#include "base/system.h"

#include <stdlib.h>

refit_status rf_schedule_plan(rf_schedule *schedule, const rf_holdings *holdings,
                              const rf_origins *origins, int seat, rf_problems *problems,
                              refit_error *error)
{
    rf_schedule_free(schedule);
    schedule->id = rf_random_id();
    schedule->holdings_serial = holdings->serial;
    RF_TRY(rf_skip_merge(&schedule->skip, &holdings->skip, error));
    RF_EACH (origin, origins)
        RF_TRY(rf_skip_merge(&schedule->skip, &origin->skip, error));

    rf_layout *layouts = calloc(origins->count, sizeof *layouts);
    if (!layouts)
        return rf_fail_memory(error, "a plan");
    for (size_t sender = 0; sender < origins->count; sender++)
        layouts[sender] = origins->items[sender].layout;
    rf_plan_input input = {&holdings->layout, layouts, origins->count, &schedule->skip,
                           (size_t)seat};
    refit_status status = rf_plan_build(&schedule->plan, &input, problems, error);
    free(layouts);
    return status;
}

static rf_side mapped_side(const rf_origin *origin, const rf_piece *piece)
{
    const rf_mapping *mapping =
        rf_origin_find_region(origin, origin->layout.regions.items[piece->region]);
    return rf_piece_side(piece, mapping->address + piece->region_offset);
}

static refit_status add_copy(rf_schedule *schedule, const rf_layout *target,
                             const rf_origin *origin, rf_move move, refit_error *error)
{
    const rf_claim *claim = &schedule->plan.claims[move.sender].items[move.claim];
    const rf_piece *source = &origin->layout.pieces.items[claim->source];
    const rf_piece *piece = &target->pieces.items[claim->target];
    rf_side to = rf_piece_side(piece, piece->address);
    if (claim->kind == RF_CLAIM_DIRECT)
        return rf_table_add(&schedule->direct, &claim->box, to, mapped_side(origin, source), error);

    if (!schedule->tally.why[0])
        rf_append(schedule->tally.why, sizeof schedule->tally.why,
                  "sources outside a region go by bucket, such as '%s' on sender rank %u; "
                  "`share` moves them into one",
                  source->name, move.sender);
    return rf_table_add(&schedule->unpacking[move.sender], &claim->box, to,
                        rf_stream_side(claim->dtype), error);
}

refit_status rf_schedule_build(rf_schedule *schedule, const rf_layout *target,
                               const rf_origins *origins, refit_error *error)
{
    schedule->unpacking = calloc(origins->count, sizeof *schedule->unpacking);
    if (!schedule->unpacking)
        return rf_fail_memory(error, "a copy table");
    RF_EACH (move, &schedule->plan.moves)
        RF_TRY(add_copy(schedule, target, &origins->items[move->sender], *move, error));

    uint64_t *route_bytes = schedule->tally.route_bytes;
    for (size_t sender = 0; sender < origins->count; sender++)
        route_bytes[REFIT_ROUTE_BUCKET] += schedule->unpacking[sender].bytes;
    route_bytes[REFIT_ROUTE_DIRECT] = schedule->direct.bytes;
    schedule->bytes = route_bytes[REFIT_ROUTE_DIRECT] + route_bytes[REFIT_ROUTE_BUCKET];
    schedule->tally.receivers = 1;
    return REFIT_OK;
}

void rf_schedule_free(rf_schedule *schedule)
{
    for (size_t sender = 0; schedule->unpacking && sender < schedule->plan.sender_count; sender++)
        rf_table_free(&schedule->unpacking[sender]);
    free(schedule->unpacking);
    rf_table_free(&schedule->direct);
    rf_skip_free(&schedule->skip);
    rf_plan_free(&schedule->plan);
    *schedule = (rf_schedule){0};
}
