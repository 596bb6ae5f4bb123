/* Getting a ring for each of a schedule's flows that needs one. */
#ifndef RF_RINGS_H
#define RF_RINGS_H

#include "session.h"

/* A sender's staging is shared among the receivers, so the rings change when their number does.
 * Otherwise this does nothing after its first success. */
refit_status rf_rings_fetch(rf_session *session, refit_error *error);

/* How many parts a sender rank is to cut its staging into. The mirrors of all `suppliers` ranks
 * must together fit in as much here. */
uint64_t rf_rings_count_shares(const rf_session *session, const rf_origin *origin, int suppliers);

/* Gives the flow that ring of its sender, in place of any that it had. */
refit_status rf_rings_map(rf_session *session, rf_flow *flow, rf_region_name ring,
                          refit_error *error);

#endif
