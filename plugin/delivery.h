/* Delivery: telling the engine what the trainer has, and handing pieces to its own loader. */
#ifndef RF_DELIVERY_H
#define RF_DELIVERY_H

#include "session.h"

/* Runs the `announce` hook, if there is one and the senders' layouts have changed. */
refit_status rf_delivery_announce(rf_session *session, refit_error *error);

/* Runs the `load` hook, if there is one, and fails unless it fetched every piece. */
refit_status rf_delivery_run(rf_session *session, refit_error *error);

/* The plugin's `fetch`. */
refit_status rf_delivery_fetch(const rf_session *session, void *data, refit_error *error);

#endif
