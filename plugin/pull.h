/* One pull: wait for an offer, and take it from validation to commit. */
#ifndef RF_PULL_H
#define RF_PULL_H

#include "session.h"
#include "weights.h"

/* On success the session's node holds the report. */
refit_status rf_pull(rf_session *session, rf_weights *weights, double wait, refit_error *error);

#endif
