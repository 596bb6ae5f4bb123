/* Running a receiver's schedule: the only code that writes weights. On a failure too, no write is
 * still in flight when a function returns. */
#ifndef RF_TRANSFER_H
#define RF_TRANSFER_H

#include "session.h"

/* Runs one range of a table, and counts it as progress. */
refit_status rf_transfer_write(rf_session *session, rf_processor processor, const rf_run *run,
                               refit_error *error);

/* Tells the flow's sender that its ring's buckets up to that one have been read. */
refit_status rf_transfer_free_slot(const rf_session *session, const rf_flow *flow, uint64_t bucket,
                                   refit_error *error);

/* Writes all the pieces that are not delivered. */
refit_status rf_transfer_in_place(rf_session *session, refit_error *error);

/* Writes a delivered piece to `data`. Call it for each in turn, after the writes in place. */
refit_status rf_transfer_parcel(rf_session *session, size_t parcel, void *data, refit_error *error);

/* Tells the senders not to wait for this receiver, since in a gather or a stream others wait too.
 */
void rf_transfer_abandon(rf_session *session);

/* Fails unless every sender rank is still inside the push that was offered. */
refit_status rf_transfer_check_senders(rf_session *session, refit_error *error);

uint64_t rf_transfer_staging_bytes(const rf_session *session);

#endif
