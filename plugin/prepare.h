/* All that a receiver does for an update before its first write. */
#ifndef RF_PREPARE_H
#define RF_PREPARE_H

#include "session.h"

/* Brings the links, layouts, mappings and schedule up to date with the offer that was taken, and
 * compares the sources of tied memory. Reasons to refuse the update go to `problems`. */
refit_status rf_prepare(rf_session *session, rf_problems *problems, refit_error *error);

/* Makes `mapping` the origin's region of that name, collecting it unless it is that already. */
refit_status rf_collect(rf_session *session, rf_origin *origin, rf_region_name name,
                        rf_mapping *mapping, refit_error *error);

#endif
