/* A tap reads the buckets of a stream, from all the sender ranks, as a sequence of portions. It
 * stays with one rank until a portion is complete. All zeros but the session is a fresh one. */
#ifndef RF_TAP_H
#define RF_TAP_H

#include "session.h"

typedef struct rf_tap {
    rf_session *session;
    size_t sender; /* of the bucket that is open, or was last */

    /* The open bucket. */
    rf_writer message; /* empty if none is open */
    rf_reader labels;
    size_t flow; /* that has its ring */
    uint64_t number, bytes, offset;

    uint64_t digest;    /* of the portion in hand, if the update verifies */
    rf_layout unlisted; /* describes the portion in hand, if no piece of ours does */
} rf_tap;

/* Waits for the next portion, and gives its piece, or NULL once every rank's stream has ended. */
refit_status rf_tap_next(rf_tap *tap, const rf_piece **piece, refit_error *error);

/* Takes the portion's bytes, by running `like` from its `begin` on. With no table they are dropped.
 */
refit_status rf_tap_take(rf_tap *tap, const rf_piece *piece, rf_run like, refit_error *error);

void rf_tap_close(rf_tap *tap);

#endif
