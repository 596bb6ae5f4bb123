/* Claims: what one receiver does with the pieces of one sender. */
#ifndef RF_CLAIMS_H
#define RF_CLAIMS_H

#include "layout/layout.h"
#include "plan/lanes.h"
#include "plan/problems.h"

typedef enum rf_claim_kind {
    RF_CLAIM_NOTED,  /* nothing moves, but it counts as taken: a replica, a tie or a skip */
    RF_CLAIM_DIRECT, /* the receiver copies it from a region */
    RF_CLAIM_BUCKET, /* the sender packs it */
    RF_CLAIM_DIGEST, /* the sender hashes it, so that two names for one memory can be compared */
    RF_CLAIM_KINDS
} rf_claim_kind;

typedef struct rf_claim {
    rf_box box; /* not empty, and inside the source piece */
    rf_claim_kind kind;
    refit_dtype dtype; /* the type that the receiver wants */
    uint32_t source;   /* among the sender's pieces */
    uint32_t target;   /* among the receiver's pieces; it is not sent */
    rf_lane lane;      /* of a bucket claim */
} rf_claim;

/* A verification hashes what moves; otherwise only the sources that are to be compared are hashed.
 */
static inline bool rf_claim_is_digested(const rf_claim *claim, bool verifies)
{
    return verifies ? claim->kind == RF_CLAIM_DIRECT || claim->kind == RF_CLAIM_BUCKET
                    : claim->kind == RF_CLAIM_DIGEST;
}

typedef RF_ARRAY(rf_claim) rf_claims;

/* Lists a source piece unless the boxes, which it reorders, cover it. */
void rf_list_if_untaken(const rf_piece *piece, const rf_box **taken, size_t count,
                        rf_problems *problems);

/* Lists the pieces of `layout` that an engine's ranks, between them, do not wholly claim. */
refit_status rf_claims_find_untaken(const rf_layout *layout, const rf_claims *const *ranks,
                                    size_t rank_count, rf_problems *problems, refit_error *error);

#endif
