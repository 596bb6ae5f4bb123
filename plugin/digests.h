/* Comparisons by digest, which move no weights and work whatever the two layouts. */
#ifndef RF_DIGESTS_H
#define RF_DIGESTS_H

#include "session.h"

/* What one of the receiver's pieces hashes to in the trainer. */
typedef struct rf_sum {
    uint64_t digest;
    bool known;
} rf_sum;

/* Lists the names that share a memory here, but differ in the trainer. */
refit_status rf_compare_ties(rf_session *session, rf_problems *problems, refit_error *error);

/* Fails with REFIT_MISMATCH unless every piece that is written in place holds the trainer's values.
 */
refit_status rf_verify(rf_session *session, refit_error *error);

/* The same, with a sum for each piece that has come already. */
refit_status rf_verify_with(rf_session *session, const rf_sum *sums, refit_error *error);

#endif
