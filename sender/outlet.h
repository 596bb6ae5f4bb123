/* An outlet is the sending end of one lane of a feed: a ring, and the table that packs it. Once it
 * has a ring, every push streams into it without being asked. All zeros is a closed outlet. */
#ifndef RF_OUTLET_H
#define RF_OUTLET_H

#include "node/mirror.h"
#include "order.h"
#include "source.h"

/* What a feed may use of the rank that it belongs to. */
typedef struct rf_supply {
    rf_node node;
    rf_source source;
    uint64_t ticket; /* of the push in hand */
    rf_order order;
    uint64_t bucket_bytes; /* 0 for the default */
} rf_supply;

typedef struct rf_outlet {
    rf_lane lane;
    rf_ring ring;
    bool mirrored;     /* by a receiver on another host */
    refit_memory home; /* of the ring, for the memory report */
    rf_table packing;
    uint64_t packing_serial; /* of the source that its addresses come from; 0 if there are none */
    uint64_t filled;         /* buckets, in this push */
} rf_outlet;

/* Makes the ring for a stream of that length, from one of `shares` equal parts of the staging. */
refit_status rf_outlet_open(rf_outlet *outlet, const rf_supply *supply, rf_lane lane,
                            uint64_t stream_bytes, uint64_t shares, bool mirrored,
                            refit_error *error);
void rf_outlet_close(rf_outlet *outlet);

/* Makes the packing table fit where the pieces are now. */
refit_status rf_outlet_prepare(rf_outlet *outlet, const rf_supply *supply, const rf_claims *claims,
                               refit_error *error);

/* Packs a range of the prepared table. */
refit_status rf_outlet_pack(const rf_outlet *outlet, const rf_supply *supply, rf_bucket bucket,
                            bool queued, refit_error *error);

bool rf_outlet_has_free_slot(const rf_outlet *outlet, const rf_supply *supply, const rf_link *link);

/* Whether the receiver would take a bucket now. One on another host must ask for the first, since
 * it has nowhere to keep it otherwise. */
bool rf_outlet_is_wanted(const rf_outlet *outlet, const rf_supply *supply, const rf_link *link);

/* If the receiver is on another host, copies that much of the next bucket to its mirror. */
refit_status rf_outlet_ship(const rf_outlet *outlet, rf_crossing crossing, uint64_t bytes,
                            refit_error *error);

/* Tells the receiver that one more bucket is in the ring. */
refit_status rf_outlet_publish(rf_outlet *outlet, const rf_supply *supply, rf_link *link,
                               refit_error *error);

#endif
