/* One sender rank's run through a stream. Each tensor is checked against every engine, and poured
 * into the rings of the receivers that this rank supplies, before the next is asked for. All zeros
 * is a stream that is not running. */
#ifndef RF_SENDER_STREAM_H
#define RF_SENDER_STREAM_H

#include "feed.h"

/* A receiver. The ranks of one engine are next to one another. */
typedef struct rf_audience_rank {
    uint64_t plan_id;
    size_t engine_size; /* on an engine's first rank, and 0 on its others */
} rf_audience_rank;

typedef struct rf_stream {
    bool running;
    RF_ARRAY(rf_audience_rank) audience;
    uint64_t contents; /* a hash of the names so far, in any order */

    rf_layout tensor;    /* the one in hand, or empty */
    size_t rank, served; /* the receiver that it is being poured for, and its portions begun */
    double blocked_since;
    RF_ARRAY(const rf_box *) boxes; /* scratch */
} rf_stream;

/* Starts from the fields of RF_MSG_STREAM. */
refit_status rf_stream_start(rf_stream *stream, const rf_supply *supply, rf_reader *body,
                             refit_error *error);

/* Works for about a millisecond, unless it ends or has to wait for a receiver. Says whether it
 * could go on at once. */
refit_status rf_stream_work(rf_stream *stream, const rf_feeds *feeds, rf_supply *supply, bool *busy,
                            refit_error *error);

void rf_stream_close(rf_stream *stream);

#endif
