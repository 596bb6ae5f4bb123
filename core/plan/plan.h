/* Planning: one receiver's pieces intersected with all the senders'. Pure code, with no I/O. */
#ifndef RF_PLAN_H
#define RF_PLAN_H

#include "plan/claims.h"

typedef struct rf_plan_input {
    const rf_layout *target;
    const rf_layout *senders;
    size_t sender_count;
    const rf_skip *skip;   /* the patterns of both sides */
    size_t seat;           /* differs between receivers, so that they favour different replicas */
    const rf_reach *reach; /* for each sender */
} rf_plan_input;

/* Two target pieces in one memory whose sources are not tied. The first is written; the sums of
 * their RF_CLAIM_DIGEST claims must be equal. */
typedef struct rf_comparison {
    uint32_t written, other;
} rf_comparison;

/* A claim that moves bytes. */
typedef struct rf_move {
    uint32_t sender, claim;
} rf_move;

typedef struct rf_plan {
    rf_claims *claims; /* one list for each sender */
    size_t sender_count;
    /* In the order of the targets, with the delivered ones last. An engine's ranks then read the
     * same stretch of a source at about the same time, and share what the hardware prefetches. */
    RF_ARRAY(rf_move) moves;
    RF_ARRAY(rf_comparison) comparisons;
    rf_arena arena;
} rf_plan;

/* Replaces `plan`. If it adds to `problems`, the plan must not be run, but its claims still let
 * the senders find the sources that have no taker. */
refit_status rf_plan_build(rf_plan *plan, const rf_plan_input *input, rf_problems *problems,
                           refit_error *error);
void rf_plan_free(rf_plan *plan);

/* Whether a source's shape and type suit a destination of the same name. If not, it says how. */
bool rf_plan_check_fit(const rf_piece *source, const rf_piece *piece, rf_problems *problems);

#endif
