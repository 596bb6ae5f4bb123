/* A spout pours a stream's tensors into one receiver's rings, a portion at a time, and tells the
 * receiver what each bucket holds. All zeros is an idle one. */
#ifndef RF_SPOUT_H
#define RF_SPOUT_H

#include "outlet.h"
#include "subscription.h"

typedef struct rf_spout {
    /* The bucket that is being filled. */
    rf_lane lane;
    uint64_t fill;
    rf_writer labels; /* of the portions that start in it */

    /* The portion that is being poured: one piece's part of one tensor. */
    rf_table table;
    uint64_t poured, length;
} rf_spout;

/* What a spout works with. */
typedef struct rf_plumbing {
    rf_spout *spout;
    rf_outlet *outlets; /* one for each lane */
    rf_crossing crossing;
    const rf_subscription *subscription;
    const rf_supply *supply;
} rf_plumbing;

/* Starts the portion of `tensor` that a piece wants, or with NULL the whole tensor, unlisted. */
refit_status rf_spout_start(rf_plumbing plumbing, const rf_piece *tensor, const rf_piece *want,
                            refit_error *error);

static inline bool rf_spout_is_pouring(const rf_spout *spout)
{
    return spout->poured < spout->length;
}

/* Pours as much of the portion as the bucket has room for. The bucket's slot must be free. */
refit_status rf_spout_pour(rf_plumbing plumbing, refit_error *error);

/* Sends what is left, and says that the stream has ended. `contents` is a hash of its names. */
refit_status rf_spout_finish(rf_plumbing plumbing, uint64_t contents, refit_error *error);

void rf_spout_close(rf_spout *spout);

#endif
