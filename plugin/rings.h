/* Getting a ring for each of a schedule's flows that needs one. */
#ifndef RF_RINGS_H
#define RF_RINGS_H

#include "session.h"

/* A sender's staging is shared among the receivers, so the rings change when their number does.
 * Otherwise this does nothing after its first success. */
refit_status rf_rings_fetch(rf_session *session, refit_error *error);

#endif
