/* A feed serves one receiver from one sender rank: it keeps that receiver's claims, and packs
 * them into a ring of its own, so that a slow receiver holds up nobody else. */
#ifndef RF_FEED_H
#define RF_FEED_H

#include "source.h"

typedef struct rf_feed {
    rf_link *link;

    uint64_t plan_id, layout_id; /* the claims belong to that plan, made for that layout */
    rf_claims claims;
    rf_arena arena;

    rf_table packing;
    uint64_t packing_serial; /* of the holdings that its addresses come from; 0 if there are none */
    rf_mapping ring;         /* once there is one, every push streams into it without being asked */
    uint64_t packed;         /* buckets, in this push */
} rf_feed;

/* What a feed may use of the rank that it belongs to. */
typedef struct rf_supply {
    rf_node node;
    rf_source source;
    uint64_t ticket;       /* of the push in hand */
    uint64_t bucket_bytes; /* 0 for the default */
} rf_supply;

/* Starts the stream again, for a new push. */
void rf_feed_rewind(rf_feed *feed, const rf_supply *supply);

bool rf_feed_answers(rf_message_type type);

/* Answers a request. A failure concerns this receiver alone. */
refit_status rf_feed_answer(rf_feed *feed, rf_supply *supply, rf_message *request,
                            refit_error *error);

/* Whether a slot is free and there is more to send. */
bool rf_feed_can_pack(const rf_feed *feed, const rf_supply *supply);
refit_status rf_feed_pack(rf_feed *feed, rf_supply *supply, refit_error *error);

void rf_feed_close(rf_feed *feed, const rf_supply *supply);

#endif
