/* An origin is one sender rank as a receiver knows it: the link, the layout and the mappings. All
 * zeros is an origin about which nothing is known. */
#ifndef RF_ORIGIN_H
#define RF_ORIGIN_H

#include "node/node.h"

/* One of the sender's regions, of which only the chunks that we read are mapped. */
typedef struct rf_import {
    rf_mapping mapping;
    int leash; /* see RF_LEASH */
} rf_import;

typedef struct rf_origin {
    rf_link link;

    /* From the offer in hand. */
    uint64_t ticket, offered_layout_id;
    rf_contact contact;
    rf_message_type awaited; /* the reply that is due, or 0 */
    bool stream_ended;

    int nccl_rank;      /* in this receiver's communicator, or 0 if it is not in it */
    uint64_t layout_id; /* of `layout`; 0 if there is none */
    rf_layout layout;
    rf_skip skip;
    rf_card card;
    rf_region_name lease_name;
    rf_mapping lease;
    RF_ARRAY(rf_import) imports;

    /* From the last replies. */
    RF_ARRAY(uint64_t) digests;
    rf_region_name rings[RF_LANES];

    /* Of the stream in hand. */
    RF_ARRAY(rf_writer) buckets; /* the fields of each RF_MSG_BUCKET that is waiting */
    uint64_t contents;           /* a hash of its names, once it has ended */
} rf_origin;

typedef RF_ARRAY(rf_origin) rf_origins;

static inline refit_route rf_origin_route(const rf_origin *origin, rf_lane lane)
{
    return rf_lane_route(lane, origin->link.remote);
}

/* Sends a request under the origin's ticket, and notes that `reply` is due. */
refit_status rf_origin_ask(rf_origin *origin, rf_writer request, rf_message_type reply,
                           refit_error *error);

/* Takes the reply that is due. */
refit_status rf_origin_hear(rf_origin *origin, rf_message *message, refit_error *error);

/* Takes a message about the stream, which may come at any time. */
refit_status rf_origin_hear_stream(rf_origin *origin, rf_message *message, refit_error *error);
/* The oldest bucket's fields, which the caller frees. There must be one. */
rf_writer rf_origin_take_bucket(rf_origin *origin);
void rf_origin_forget_stream(rf_origin *origin);

/* The mapping of the region that holds one of the origin's pieces, or NULL. */
const rf_mapping *rf_origin_find_region(const rf_origin *origin, const rf_piece *piece);

/* Unmaps the regions that the layout no longer has. */
void rf_origin_drop_stale_regions(rf_origin *origin);

/* Unmaps the regions that the sender has recalled, and says whether there were any. */
bool rf_origin_drop_recalled_regions(rf_origin *origin);

/* Drops everything but the link. */
void rf_origin_forget(rf_origin *origin);

#endif
