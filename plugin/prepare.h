/* All that a receiver does for an update before its first write. */
#ifndef RF_PREPARE_H
#define RF_PREPARE_H

#include "session.h"

/* Brings the links, layouts, mappings, schedule and rings up to date with the offer that was taken,
 * and compares the sources of tied memory. Reasons to refuse the update go to `problems`. */
refit_status rf_prepare(rf_session *session, rf_problems *problems, refit_error *error);

#endif
