/* Getting a ring for each of a schedule's flows that needs one. */
#ifndef RF_RINGS_H
#define RF_RINGS_H

#include "session.h"

/* A sender's staging is shared among the receivers, so the rings change when their number does.
 * Otherwise this does nothing after its first success. */
refit_status rf_rings_fetch(rf_session *session, refit_error *error);

/* Gives the flow that ring of its sender, in place of any that it had. */
refit_status rf_rings_map(rf_session *session, rf_flow *flow, rf_region_name ring,
                          refit_error *error);

#endif
