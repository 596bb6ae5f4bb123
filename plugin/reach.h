/* Finding out how this receiver's GPU can get at each sender rank's. */
#ifndef RF_REACH_H
#define RF_REACH_H

#include "session.h"

/* Fills `reach`, which has a zeroed place for each origin, and picks the relay: a sender rank on
 * our own GPU, or -1. */
refit_status rf_reach_survey(rf_session *session, rf_reach *reach, int *relay, refit_error *error);

#endif
