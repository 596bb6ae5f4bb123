/* Delivery: handing pieces to the engine's own loader, one at a time. */
#ifndef RF_DELIVERY_H
#define RF_DELIVERY_H

#include "intake.h"

/* Runs the `load` hook, if there is one, and fails unless it took every piece. `intake` is the
 * stream that they come from, which is read to its end, or else NULL. */
refit_status rf_delivery_run(rf_session *session, rf_intake *intake, refit_error *error);

/* The plugin's `next` and `fetch`. */
refit_status rf_delivery_next(const rf_session *session, const refit_parcel **parcel,
                              refit_error *error);
refit_status rf_delivery_fetch(const rf_session *session, void *data, refit_error *error);

#endif
