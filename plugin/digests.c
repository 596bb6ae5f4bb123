#include "digests.h"

#include <stdlib.h>

/* Adds an origin's digests to the sums of the target pieces that they are for. */
static bool add_digests(const rf_origin *origin, const rf_claims *claims, bool verifies,
                        rf_sum *sums)
{
    size_t next = 0;
    RF_EACH (claim, claims) {
        if (!rf_claim_is_digested(claim, verifies))
            continue;
        if (next == origin->digests.count)
            return false;
        sums[claim->target] =
            (rf_sum){sums[claim->target].digest + origin->digests.items[next++], true};
    }
    return next == origin->digests.count;
}

/* Gives each target piece's digest in the trainer. The caller frees `*sums`, even after a failure.
 */
static refit_status collect_sums(rf_session *session, bool verifies, rf_sum **sums,
                                 refit_error *error)
{
    *sums = calloc(session->node.holdings.layout.pieces.count + 1, sizeof **sums);
    if (!*sums)
        return rf_fail_memory(error, "digests");
    RF_EACH (origin, &session->origins) {
        rf_writer request = rf_message_start(RF_MSG_DIGEST, origin->ticket);
        rf_put_int(&request, verifies);
        RF_TRY(rf_origin_ask(origin, request, RF_MSG_DIGESTS, error));
    }
    RF_TRY(rf_session_await_replies(session, "comparing weights", error));
    const rf_plan *plan = &session->schedule.plan;
    for (size_t sender = 0; sender < plan->sender_count; sender++)
        if (!add_digests(&session->origins.items[sender], &plan->claims[sender], verifies, *sums))
            return rf_fail_malformed(error, "list of digests");
    return REFIT_OK;
}

refit_status rf_compare_ties(rf_session *session, rf_problems *problems, refit_error *error)
{
    const rf_plan *plan = &session->schedule.plan;
    const rf_piece *pieces = session->node.holdings.layout.pieces.items;
    if (plan->comparisons.count == 0)
        return REFIT_OK;
    rf_sum *sums;
    refit_status status = collect_sums(session, false, &sums, error);
    RF_EACH (pair, &plan->comparisons)
        if (status == REFIT_OK && sums[pair->written].digest != sums[pair->other].digest)
            rf_problems_add(problems, RF_CONFLICT,
                            "%s and %s are tied in the engine, but differ in the trainer",
                            pieces[pair->written].name, pieces[pair->other].name);
    free(sums);
    return status;
}

refit_status rf_verify_with(rf_session *session, const rf_sum *sums, refit_error *error)
{
    rf_node *node = &session->node;
    const rf_piece *first_wrong = NULL;
    size_t wrong = 0;
    rf_node_enter(node, REFIT_PHASE_VERIFY);
    RF_EACH (piece, &node->holdings.layout.pieces) {
        rf_sum sum = sums[piece - node->holdings.layout.pieces.items];
        if (!sum.known || !rf_piece_has_memory(piece))
            continue;
        rf_executor *executor = node->hardware.executors[piece->processor];
        uint64_t held;
        RF_TRY(executor->digest(executor, piece, &piece->box, piece->dtype, &held, error));
        if (held != sum.digest && wrong++ == 0)
            first_wrong = piece;
        rf_node_progress(node);
        RF_TRY(rf_session_pump(session, 0, "verifying", error));
    }
    if (!first_wrong)
        return REFIT_OK;
    return rf_fail(error, REFIT_MISMATCH,
                   "%s %s differs from the trainer's; pieces that differ: %zu", first_wrong->name,
                   rf_box_format(&first_wrong->box).text, wrong);
}

refit_status rf_verify(rf_session *session, refit_error *error)
{
    rf_node_enter(&session->node, REFIT_PHASE_VERIFY);
    rf_sum *sums;
    refit_status status = collect_sums(session, true, &sums, error);
    if (status == REFIT_OK)
        status = rf_verify_with(session, sums, error);
    free(sums);
    return status;
}
