/* Telling the engine what the trainer has, so that it can choose what to take and how. */
#ifndef RF_ANNOUNCE_H
#define RF_ANNOUNCE_H

#include "session.h"

/* Runs the `announce` hook, if there is one and the senders' layouts have changed. */
refit_status rf_announce(rf_session *session, refit_error *error);

#endif
