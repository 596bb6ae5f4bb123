/* A feed serves one receiver from one sender rank: it keeps that receiver's claims, and packs
 * them into rings of its own, so that a slow receiver holds up nobody else. */
#ifndef RF_FEED_H
#define RF_FEED_H

#include "spout.h"

/* A request that has to wait until the GPU is free. All zeros is none. */
typedef struct rf_held_request {
    rf_message_type type;
    rf_writer body;
} rf_held_request;

typedef struct rf_feed {
    rf_link *link;                /* NULL once the receiver is gone, until the feed can be freed */
    rf_communicator communicator; /* with a receiver on another host */

    uint64_t plan_id, layout_id; /* the claims belong to that plan, made for that layout */
    rf_claims claims;
    rf_arena arena;
    rf_subscription subscription; /* instead of claims, for streams */
    rf_spout spout;
    rf_outlet outlets[RF_LANES];
    rf_held_request held;
} rf_feed;

typedef RF_ARRAY(rf_feed) rf_feeds;

/* The feed whose claims are that plan's and still apply, or NULL. */
rf_feed *rf_feeds_find(const rf_feeds *feeds, const rf_supply *supply, uint64_t plan_id);

/* Starts the streams again, for a new push. */
void rf_feed_rewind(rf_feed *feed, const rf_supply *supply);

bool rf_feed_answers(rf_message_type type);

/* Fails only if the receiver cannot be told of its own failure, or if interrupted. */
refit_status rf_feed_answer(rf_feed *feed, rf_supply *supply, rf_message_type type, rf_reader *body,
                            refit_error *error);
/* Packs one bucket if a ring has a free slot and more to send, and says whether it did. A
 * failure with a receiver on this host ends the whole push. */
refit_status rf_feed_pack(rf_feed *feed, rf_supply *supply, bool *packed, refit_error *error);

/* For a gather or a stream, where other engines wait with this receiver. Clears `ready` if the
 * outlet has no free slot. A receiver that has given up, or has been waited for since `since` for
 * half the timeout, is cut off: it is told of no further bucket, and so cannot commit. */
refit_status rf_feed_await_slot(rf_feed *feed, const rf_outlet *outlet, const rf_supply *supply,
                                double since, bool *ready, refit_error *error);

/* Closes the feed and tells the receiver, which fails its engine. `error` holds the cause. */
refit_status rf_feed_fail(rf_feed *feed, const rf_supply *supply, refit_status status,
                          refit_error *error);

rf_crossing rf_feed_crossing(rf_feed *feed, rf_supply *supply);

void rf_feed_free(rf_feed *feed);

#endif
