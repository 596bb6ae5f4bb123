#include "plan/plan.h"

#include "layout/dtype.h"
#include "plan/catalog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* What is known about one destination memory, kept under the first of the pieces tied to it. */
typedef struct filling {
    const rf_tensor *tensor; /* what it is copied from, or NULL */
    uint32_t target;         /* the piece of that name */
    bool digested;
    bool excused; /* one of its names is skipped, or already has its problem listed */
} filling;

typedef struct planner {
    const rf_plan_input *input;
    rf_plan *plan;
    rf_catalog catalog;
    filling *fillings;
    uint64_t *load; /* elements assigned to each sender */
    rf_problems *problems;
    refit_error *error;
} planner;

static refit_status add_claim(planner *p, const rf_replica *replica, rf_claim claim)
{
    claim.source = replica->index;
    rf_claims *claims = &p->plan->claims[replica->sender];
    rf_move move = {replica->sender, (uint32_t)claims->count};
    bool moves = claim.kind == RF_CLAIM_DIRECT || claim.kind == RF_CLAIM_BUCKET;
    if (!RF_APPEND(claims, claim) || (moves && !RF_APPEND(&p->plan->moves, move)))
        return rf_fail_memory(p->error, "a plan");
    return REFIT_OK;
}

/* Keeps a tensor that is skipped or in conflict from being listed as untaken. */
static refit_status excuse_tensor(planner *p, const rf_tensor *tensor)
{
    for (size_t i = 0; i < tensor->replica_count; i++) {
        const rf_piece *piece = tensor->replicas[i].piece;
        rf_claim whole = {.box = piece->box, .kind = RF_CLAIM_NOTED, .dtype = piece->dtype};
        if (rf_box_volume(&piece->box) > 0)
            RF_TRY(add_claim(p, &tensor->replicas[i], whole));
    }
    return REFIT_OK;
}

static rf_way way_from(const planner *p, const rf_replica *replica, const rf_piece *target)
{
    return rf_choose_way(replica->piece, target, p->input->reach[replica->sender]);
}

static bool is_cheaper(const planner *p, const rf_replica *a, const rf_replica *b,
                       const rf_piece *target)
{
    int a_cost = way_from(p, a, target).cost, b_cost = way_from(p, b, target).cost;
    return a_cost != b_cost ? a_cost < b_cost : p->load[a->sender] < p->load[b->sender];
}

static const rf_replica *choose_replica(const planner *p, const rf_shard *shard,
                                        const rf_piece *target)
{
    const rf_replica *best = &shard->replicas[p->input->seat % shard->replica_count];
    for (size_t i = 0; i < shard->replica_count; i++)
        if (is_cheaper(p, &shard->replicas[i], best, target))
            best = &shard->replicas[i];
    return best;
}

/* Claims `claim.box` from one replica of the shard, and notes it on the others. */
static refit_status claim_from_shard(planner *p, const rf_shard *shard, rf_claim claim)
{
    const rf_piece *target = &p->input->target->pieces.items[claim.target];
    const rf_replica *chosen = choose_replica(p, shard, target);
    rf_way way = way_from(p, chosen, target);
    rf_claim noted = claim;
    noted.kind = RF_CLAIM_NOTED;
    if (claim.kind == RF_CLAIM_DIRECT && !way.direct) {
        claim.kind = RF_CLAIM_BUCKET;
        claim.lane = way.lane;
    }
    if (claim.kind != RF_CLAIM_NOTED)
        p->load[chosen->sender] += (uint64_t)rf_box_volume(&claim.box);
    for (const rf_replica *r = shard->replicas; r < shard->replicas + shard->replica_count; r++)
        RF_TRY(add_claim(p, r, r == chosen ? claim : noted));
    return REFIT_OK;
}

/* Claims all of a target piece. RF_CLAIM_DIRECT stands for the cheapest route that works. */
static refit_status claim_piece(planner *p, uint32_t target, const rf_tensor *tensor,
                                rf_claim_kind kind)
{
    const rf_piece *piece = &p->input->target->pieces.items[target];
    int64_t missing = rf_box_volume(&piece->box);
    for (const rf_shard *s = NULL; (s = rf_tensor_next_shard(tensor, &piece->box, s));) {
        rf_claim claim = {.kind = kind, .dtype = piece->dtype, .target = target};
        if (!rf_box_allocate(&claim.box, piece->box.ndim, &p->plan->arena))
            return rf_fail_memory(p->error, "a plan");
        rf_box_intersect(&piece->box, s->box, &claim.box);
        missing -= rf_box_volume(&claim.box);
        RF_TRY(claim_from_shard(p, s, claim));
    }
    if (missing > 0)
        rf_problems_add(p->problems, RF_UNFILLED,
                        "%s: the senders' pieces leave a gap of %" PRId64 " elements in %s",
                        piece->name, missing, rf_box_format(&piece->box).text);
    return REFIT_OK;
}

static bool shards_are_tied(const rf_shard *a, const rf_shard *b)
{
    for (size_t i = 0; i < b->replica_count; i++)
        if (b->replicas[i].sender == a->replicas->sender &&
            b->replicas[i].piece->tie == a->replicas->piece->tie)
            return rf_box_compare(a->box, b->box) == 0;
    return false;
}

/* Whether, wherever `tensor` meets `box`, the trainer holds it in the same memory as `other`. */
static bool tied_in_trainer(const rf_tensor *tensor, const rf_tensor *other, const rf_box *box)
{
    for (const rf_shard *s = NULL; (s = rf_tensor_next_shard(tensor, box, s));) {
        const rf_shard *twin = rf_tensor_next_shard(other, s->box, NULL);
        if (!twin || !shards_are_tied(s, twin))
            return false;
    }
    return true;
}

/* Plans a further name for a memory that already has a source. */
static refit_status plan_second_name(planner *p, filling *memory, uint32_t target,
                                     const rf_tensor *tensor)
{
    if (tied_in_trainer(tensor, memory->tensor, &p->input->target->pieces.items[target].box))
        return claim_piece(p, target, tensor, RF_CLAIM_NOTED);

    if (!RF_APPEND(&p->plan->comparisons, (rf_comparison){memory->target, target}))
        return rf_fail_memory(p->error, "a plan");
    if (!memory->digested)
        RF_TRY(claim_piece(p, memory->target, memory->tensor, RF_CLAIM_DIGEST));
    memory->digested = true;
    return claim_piece(p, target, tensor, RF_CLAIM_DIGEST);
}

bool rf_plan_check_fit(const rf_piece *source, const rf_piece *piece, rf_problems *problems)
{
    bool same_shape = rf_piece_same_shape(source, piece);
    if (!same_shape)
        rf_problems_add(problems, RF_CONFLICT, "%s: shape %s in the trainer, %s in the engine",
                        piece->name, rf_shape_format(source->box.ndim, source->shape).text,
                        rf_shape_format(piece->box.ndim, piece->shape).text);
    bool casts = rf_dtype_casts(source->dtype, piece->dtype);
    if (!casts)
        rf_problems_add(problems, RF_CONFLICT,
                        "%s: %s in the trainer is not cast to %s in the engine", piece->name,
                        rf_dtype_name(source->dtype), rf_dtype_name(piece->dtype));
    return same_shape && casts;
}

static refit_status plan_piece(planner *p, uint32_t target, bool *tensor_excused)
{
    const rf_piece *piece = &p->input->target->pieces.items[target];
    filling *memory = &p->fillings[piece->tie];
    if (rf_skip_matches(p->input->skip, piece->name)) {
        memory->excused = true;
        return REFIT_OK;
    }
    const rf_tensor *tensor = rf_catalog_find(&p->catalog, piece->name);
    if (!tensor)
        return REFIT_OK; /* a name tied to this one may still fill it */
    if (tensor->conflicted || !rf_plan_check_fit(tensor->sample, piece, p->problems)) {
        memory->excused = tensor_excused[tensor - p->catalog.tensors.items] = true;
        return REFIT_OK;
    }
    if (memory->tensor)
        return plan_second_name(p, memory, target, tensor);
    memory->tensor = tensor;
    memory->target = target;
    return claim_piece(p, target, tensor, RF_CLAIM_DIRECT);
}

static void list_unfilled(const planner *p)
{
    RF_EACH (piece, &p->input->target->pieces) {
        const filling *memory = &p->fillings[piece->tie];
        if (memory->tensor || memory->excused || rf_box_volume(&piece->box) == 0)
            continue;
        const char *hint = rf_problems_has_room(p->problems, RF_UNFILLED)
                               ? rf_catalog_nearest_name(&p->catalog, piece->name)
                               : NULL;
        rf_problems_add(p->problems, RF_UNFILLED, "%s %s%s%s", piece->name,
                        rf_shape_format(piece->box.ndim, piece->shape).text,
                        hint ? "; the trainer's nearest is " : "", hint ? hint : "");
    }
}

/* A slip in such a pattern would otherwise make an update that quietly changes nothing. */
static void list_idle_patterns(const planner *p)
{
    RF_EACH (pattern, &p->input->skip->only) {
        bool matches = rf_catalog_find(&p->catalog, *pattern);
        for (size_t i = 0; !matches && i < p->catalog.tensors.count; i++)
            matches = rf_pattern_matches(*pattern, p->catalog.tensors.items[i].sample->name);
        if (!matches)
            rf_problems_add(p->problems, RF_CONFLICT, "`only` has '%s', which matches no tensor",
                            *pattern);
    }
}

static refit_status plan_pieces(planner *p, bool *tensor_excused)
{
    const rf_layout *layout = p->input->target;
    for (int delivered = 0; delivered <= 1; delivered++)
        for (uint32_t target = 0; target < layout->pieces.count; target++)
            if (layout->pieces.items[target].delivered == delivered)
                RF_TRY(plan_piece(p, target, tensor_excused));
    list_unfilled(p);
    list_idle_patterns(p);
    RF_EACH (tensor, &p->catalog.tensors)
        if (tensor_excused[tensor - p->catalog.tensors.items] ||
            rf_skip_matches(p->input->skip, tensor->sample->name))
            RF_TRY(excuse_tensor(p, tensor));
    return REFIT_OK;
}

static refit_status run(planner *p)
{
    const rf_plan_input *input = p->input;
    RF_TRY(rf_catalog_build(&p->catalog, input->senders, input->sender_count, input->skip,
                            p->problems, p->error));
    p->plan->claims = calloc(input->sender_count, sizeof(rf_claims));
    p->plan->sender_count = p->plan->claims ? input->sender_count : 0;
    p->load = calloc(input->sender_count, sizeof(uint64_t));
    p->fillings = calloc(input->target->pieces.count + 1, sizeof(filling));
    bool *tensor_excused = calloc(p->catalog.tensors.count + 1, sizeof(bool));

    refit_status status = p->plan->claims && p->load && p->fillings && tensor_excused
                              ? plan_pieces(p, tensor_excused)
                              : rf_fail_memory(p->error, "a plan");
    free(tensor_excused);
    free(p->fillings);
    free(p->load);
    return status;
}

refit_status rf_plan_build(rf_plan *plan, const rf_plan_input *input, rf_problems *problems,
                           refit_error *error)
{
    rf_plan_free(plan);
    planner p = {.input = input, .plan = plan, .problems = problems, .error = error};
    refit_status status = run(&p);
    rf_catalog_free(&p.catalog);
    return status;
}

void rf_plan_free(rf_plan *plan)
{
    for (size_t sender = 0; sender < plan->sender_count; sender++)
        free(plan->claims[sender].items);
    free(plan->claims);
    free(plan->moves.items);
    free(plan->comparisons.items);
    rf_arena_free(&plan->arena);
    *plan = (rf_plan){0};
}
