/* Finding out how this receiver can get at each sender rank's memory. */
#ifndef RF_REACH_H
#define RF_REACH_H

#include "session.h"

/* Fills `reach`, which has a zeroed place for each origin, and picks the relay: a sender rank on
 * our own GPU, or -1. Also sets each origin's `nccl_rank`. */
refit_status rf_reach_survey(rf_session *session, rf_reach *reach, int *relay, refit_error *error);

/* The sender rank that is cheapest to read. Among equals, receivers pick different ones. */
int rf_reach_nearest(const rf_session *session, const rf_reach *reach);

#endif
