#include "schedule.h"

#include "base/system.h"

#include <stdlib.h>
#include <string.h>

refit_status rf_merge_skips(rf_skip *skip, const rf_holdings *holdings, const rf_origins *origins,
                            refit_error *error)
{
    RF_TRY(rf_skip_merge(skip, &holdings->skip, error));
    RF_EACH (origin, origins)
        RF_TRY(rf_skip_merge(skip, &origin->skip, error));
    return REFIT_OK;
}

rf_layout *rf_list_layouts(const rf_origins *origins)
{
    rf_layout *layouts = calloc(origins->count, sizeof *layouts);
    for (size_t sender = 0; layouts && sender < origins->count; sender++)
        layouts[sender] = origins->items[sender].layout;
    return layouts;
}

refit_status rf_schedule_renew(rf_schedule *schedule, const rf_holdings *holdings,
                               const rf_origins *origins, refit_error *error)
{
    rf_schedule_free(schedule);
    schedule->id = rf_random_id();
    schedule->holdings_serial = holdings->serial;
    return rf_merge_skips(&schedule->skip, holdings, origins, error);
}

refit_status rf_schedule_plan(rf_schedule *schedule, const rf_holdings *holdings,
                              const rf_origins *origins, const rf_reach *reach, int seat,
                              rf_problems *problems, refit_error *error)
{
    RF_TRY(rf_schedule_renew(schedule, holdings, origins, error));
    rf_layout *layouts = rf_list_layouts(origins);
    if (!layouts)
        return rf_fail_memory(error, "a plan");
    rf_plan_input input = {&holdings->layout, layouts,      origins->count,
                           &schedule->skip,   (size_t)seat, reach};
    refit_status status = rf_plan_build(&schedule->plan, &input, problems, error);
    free(layouts);
    return status;
}

typedef struct builder {
    rf_schedule *schedule;
    const rf_layout *target;
    const rf_origins *origins;
    int relay;
    /* The index, plus one, of the flow for each sender and lane; the direct ones come first. */
    size_t (*numbers)[RF_LANES];
    refit_error *error;
    bool blames_mapping; /* in the tally's reason */
} builder;

static const rf_claim *claim_of(const rf_schedule *schedule, rf_move move)
{
    return &schedule->plan.claims[move.sender].items[move.claim];
}

/* Finds the flow that carries a claim, or makes it. NULL when out of memory. */
static rf_flow *flow_for(builder *b, int sender, const rf_claim *claim)
{
    rf_flow flow = {.sender = sender,
                    .lane = claim->lane,
                    .processor = b->target->pieces.items[claim->target].processor};
    if (claim->kind == RF_CLAIM_DIRECT) {
        flow.sender = RF_DIRECT;
        flow.lane = flow.processor == RF_CPU ? RF_LANE_HOST : RF_LANE_DEVICE;
    } else if (claim->lane == RF_LANE_GATHER) {
        flow.sender = b->relay;
        flow.lane = RF_LANE_RELAY;
    }
    size_t *number = &b->numbers[flow.sender - RF_DIRECT][flow.lane];
    if (*number == 0 && RF_APPEND(&b->schedule->flows, flow))
        *number = b->schedule->flows.count;
    return *number ? &b->schedule->flows.items[*number - 1] : NULL;
}

/* Memory that cannot be mapped costs the most, so that reason displaces any other. */
static void explain_route(builder *b, const rf_claim *claim, const rf_piece *source, int sender)
{
    rf_tally *tally = &b->schedule->tally;
    bool remote = b->origins->items[sender].link.remote;
    bool unmapped = remote || claim->lane == RF_LANE_BOUNCE || claim->lane == RF_LANE_GATHER;
    if (claim->kind == RF_CLAIM_DIRECT || b->blames_mapping || (tally->why[0] && !unmapped))
        return;
    b->blames_mapping = unmapped;
    tally->why[0] = '\0';
    rf_append(tally->why, sizeof tally->why, "'%s' on sender rank %d, for one: %s", source->name,
              sender, rf_lane_why(claim->lane, remote));
}

static refit_status add_copy(builder *b, int sender, const rf_claim *claim, rf_flow **out)
{
    const rf_origin *origin = &b->origins->items[sender];
    const rf_piece *source = &origin->layout.pieces.items[claim->source];
    const rf_piece *piece = &b->target->pieces.items[claim->target];
    rf_flow *flow = *out = flow_for(b, sender, claim);
    if (!flow)
        return rf_fail_memory(b->error, "a copy table");
    rf_side from = rf_stream_side(claim->dtype);
    if (claim->kind == RF_CLAIM_DIRECT)
        from = rf_piece_side(source, rf_origin_find_region(origin, source)->address +
                                         source->region_offset);
    explain_route(b, claim, source, sender);
    RF_TRY(rf_table_add(&flow->table, &claim->box, rf_local_side(piece), from, b->error));
    if (!piece->delivered)
        flow->in_place_end = flow->table.end;
    return REFIT_OK;
}

static bool is_gathered(const rf_claim *claim)
{
    return claim->kind == RF_CLAIM_BUCKET && claim->lane == RF_LANE_GATHER;
}

/* The relay's stream is the other ranks' streams, one after another. It starts with the rank after
 * the relay, so that different receivers draw on different ranks at any one time. */
static refit_status add_legs(builder *b)
{
    rf_schedule *schedule = b->schedule;
    int senders = (int)b->origins->count;
    rf_leg leg = {.plan_id = schedule->id, .relay = b->relay};
    for (int turn = 1; b->relay >= 0 && turn < senders; turn++) {
        leg.source = (b->relay + turn) % senders;
        leg.begin = leg.end;
        RF_EACH (claim, &schedule->plan.claims[leg.source]) {
            if (!is_gathered(claim))
                continue;
            rf_flow *flow;
            RF_TRY(add_copy(b, leg.source, claim, &flow));
            leg.end = flow->table.end;
        }
        if (leg.end > leg.begin && !RF_APPEND(&schedule->legs, leg))
            return rf_fail_memory(b->error, "a plan");
    }
    return REFIT_OK;
}

/* Adds the moves from `*next` on that fill one delivered piece. */
static refit_status add_parcel(builder *b, uint32_t target, size_t *next)
{
    rf_schedule *schedule = b->schedule;
    for (; *next < schedule->plan.moves.count; ++*next) {
        rf_move move = schedule->plan.moves.items[*next];
        if (claim_of(schedule, move)->target != target)
            break;
        rf_flow *flow;
        RF_TRY(add_copy(b, (int)move.sender, claim_of(schedule, move), &flow));
        rf_stop stop = {(size_t)(flow - schedule->flows.items), flow->table.end};
        if (!RF_APPEND(&schedule->stops, stop))
            return rf_fail_memory(b->error, "a plan");
    }
    rf_parcel parcel = {&b->target->pieces.items[target], schedule->stops.count};
    return RF_APPEND(&schedule->parcels, parcel) ? REFIT_OK : rf_fail_memory(b->error, "a plan");
}

static refit_status add_moves(builder *b)
{
    rf_schedule *schedule = b->schedule;
    const rf_piece *pieces = b->target->pieces.items;
    size_t next = 0;
    for (rf_flow *flow; next < schedule->plan.moves.count; next++) {
        rf_move move = schedule->plan.moves.items[next];
        const rf_claim *claim = claim_of(schedule, move);
        if (pieces[claim->target].delivered)
            break;
        if (!is_gathered(claim))
            RF_TRY(add_copy(b, (int)move.sender, claim, &flow));
    }
    for (uint32_t target = 0; target < b->target->pieces.count; target++)
        if (pieces[target].delivered && !rf_skip_matches(&schedule->skip, pieces[target].name))
            RF_TRY(add_parcel(b, target, &next));
    return add_legs(b);
}

refit_status rf_schedule_build(rf_schedule *schedule, const rf_node *node,
                               const rf_origins *origins, int relay, refit_error *error)
{
    builder b = {schedule, &node->holdings.layout, origins, relay, NULL, error, false};
    b.numbers = calloc(origins->count + 1, sizeof *b.numbers);
    refit_status status = b.numbers ? add_moves(&b) : rf_fail_memory(error, "a copy table");
    free(b.numbers);
    RF_TRY(status);

    RF_EACH (flow, &schedule->flows) {
        rf_executor *executor = node->hardware.executors[flow->processor];
        RF_TRY(executor->load(executor, &flow->table, error));
        refit_route route = flow->sender == RF_DIRECT
                                ? REFIT_ROUTE_DIRECT
                                : rf_origin_route(&origins->items[flow->sender], flow->lane);
        schedule->tally.route_bytes[route] += flow->table.bytes;
        schedule->bytes += flow->table.bytes;
    }
    schedule->tally.receivers = 1;
    return REFIT_OK;
}

rf_flow *rf_schedule_find_flow(const rf_schedule *schedule, int sender, rf_lane lane)
{
    RF_EACH (flow, &schedule->flows)
        if (flow->sender == sender && flow->lane == lane)
            return flow;
    return NULL;
}

static rf_load load_from(const rf_schedule *schedule, const rf_origins *origins, size_t sender)
{
    rf_load load = {0};
    RF_EACH (claim, &schedule->plan.claims[sender]) {
        uint64_t bytes = (uint64_t)rf_box_volume(&claim->box) * refit_dtype_size(claim->dtype);
        if (claim->kind == RF_CLAIM_DIRECT)
            load.route_bytes[REFIT_ROUTE_DIRECT] += bytes;
        if (claim->kind == RF_CLAIM_BUCKET)
            load.route_bytes[rf_origin_route(&origins->items[sender], claim->lane)] += bytes;
    }
    for (int lane = 0; schedule->ring_receivers > 0 && lane < RF_LANES; lane++)
        load.staging_bytes += origins->items[sender].rings[lane].bytes;
    return load;
}

void rf_put_loads(rf_writer *writer, const rf_schedule *schedule, const rf_origins *origins)
{
    rf_writer loads = {0};
    size_t count = 0;
    for (size_t sender = 0; sender < origins->count; sender++) {
        rf_load load = load_from(schedule, origins, sender);
        if (memcmp(&load, &(rf_load){0}, sizeof load) == 0)
            continue;
        rf_put_u64(&loads, sender);
        rf_put_load(&loads, &load);
        count++;
    }
    rf_put_u64(writer, count);
    rf_put_all(writer, &loads);
    rf_writer_free(&loads);
}

void rf_schedule_free(rf_schedule *schedule)
{
    for (int processor = 0; processor < RF_PROCESSORS; processor++)
        rf_table_free(&schedule->unpacking[processor]);
    free(schedule->positions);
    RF_EACH (flow, &schedule->flows) {
        rf_table_free(&flow->table);
        rf_ring_close(&flow->ring);
    }
    free(schedule->flows.items);
    free(schedule->legs.items);
    free(schedule->parcels.items);
    free(schedule->stops.items);
    rf_skip_free(&schedule->skip);
    rf_plan_free(&schedule->plan);
    *schedule = (rf_schedule){0};
}
