/* Comparisons by digest, which move no weights and work whatever the two layouts. */
#ifndef RF_DIGESTS_H
#define RF_DIGESTS_H

#include "session.h"

/* Lists the names that share a memory here, but differ in the trainer. */
refit_status rf_compare_ties(rf_session *session, rf_problems *problems, refit_error *error);

/* Fails with REFIT_MISMATCH unless every piece that is written in place holds the trainer's values.
 */
refit_status rf_verify(rf_session *session, refit_error *error);

#endif
