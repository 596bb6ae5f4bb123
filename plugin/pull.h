/* One pull: wait for an offer, and take it from validation to commit. */
#ifndef RF_PULL_H
#define RF_PULL_H

#include "session.h"
#include "weights.h"

/* On success the session's node holds the report. */
refit_status rf_pull(rf_session *session, rf_weights *weights, double wait, refit_error *error);

/* If a dry run is on offer, answers it from the last description of the pieces, with no hook and no
 * write. False if there is none, or it has to wait for pull. */
bool rf_answer_dry_run(rf_session *session, rf_weights *weights);

#endif
