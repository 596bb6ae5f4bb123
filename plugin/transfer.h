/* Running a receiver's schedule: the only code that writes weights. */
#ifndef RF_TRANSFER_H
#define RF_TRANSFER_H

#include "session.h"

/* Writes everything. On a failure too, no write is still in flight when it returns. */
refit_status rf_transfer_run(rf_session *session, refit_error *error);

/* Fails unless every sender rank is still inside the push that was offered. */
refit_status rf_transfer_check_senders(rf_session *session, refit_error *error);

uint64_t rf_transfer_staging_bytes(const rf_session *session);

#endif
