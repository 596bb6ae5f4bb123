/* Taking in a stream: writing each piece once, however many sender ranks give it, and checking at
 * the end that none was left out. */
#ifndef RF_INTAKE_H
#define RF_INTAKE_H

#include "digests.h"
#include "tap.h"
#include "weights.h"

typedef struct rf_intake {
    rf_tap tap;
    rf_weights *weights;
    bool torn;
    uint64_t network_bytes;

    uint32_t *suppliers; /* for each piece, the sender rank that gave it plus one, or 0 */
    uint32_t *fillers;   /* for each memory, the piece that was written to it plus one, or 0 */
    rf_sum *sums;        /* for each piece, if the update verifies */
    void *unlisted;      /* a search tree of the other tensors that have come */
} rf_intake;

/* Close it even after a failure. */
refit_status rf_intake_open(rf_intake *intake, rf_session *session, rf_weights *weights,
                            refit_error *error);
void rf_intake_close(rf_intake *intake);

/* Writes the pieces that come until one is to be delivered, and gives that one. Gives NULL when the
 * stream has ended and is complete. The weights are torn just before the first write. */
refit_status rf_intake_next(rf_intake *intake, const rf_piece **piece, refit_error *error);

/* Writes the piece that was just given. */
refit_status rf_intake_deliver(rf_intake *intake, const rf_piece *piece, void *data,
                               refit_error *error);

#endif
