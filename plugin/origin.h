/* An origin is one sender rank as a receiver knows it: the link, the layout, the mappings, and the
 * stream of buckets. All zeros is an origin about which nothing is known. */
#ifndef RF_ORIGIN_H
#define RF_ORIGIN_H

#include "node/node.h"

typedef struct rf_origin {
    rf_link link;

    /* From the offer in hand. */
    uint64_t ticket, offered_layout_id;
    rf_message_type awaited; /* the reply that is due, or 0 */

    uint64_t layout_id; /* of `layout`; 0 if there is none */
    rf_layout layout;
    rf_skip skip;
    rf_region_name lease_name;
    rf_mapping lease, ring;
    RF_ARRAY(rf_mapping) regions;

    RF_ARRAY(uint64_t) digests;
    rf_region_name ring_name;
    int ring_receivers; /* that the ring was sized for; 0 if one must be asked for */
    uint64_t unpacked;  /* buckets, in this update */
} rf_origin;

typedef RF_ARRAY(rf_origin) rf_origins;

/* Sends a request under the origin's ticket, and notes that `reply` is due. */
refit_status rf_origin_ask(rf_origin *origin, rf_writer request, rf_message_type reply,
                           refit_error *error);

/* Takes the reply that is due. */
refit_status rf_origin_hear(rf_origin *origin, rf_message *message, refit_error *error);

/* NULL if the region is not mapped. */
const rf_mapping *rf_origin_find_region(const rf_origin *origin, rf_region_name name);

/* Unmaps the regions that the layout no longer has. */
void rf_origin_drop_stale_regions(rf_origin *origin, const rf_memory *memory);

/* Drops everything but the link. */
void rf_origin_forget(rf_origin *origin, const rf_memory *memory);

#endif
