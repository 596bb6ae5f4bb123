/* A station is the data side of one sender rank: its hub, and a feed for each receiver. It does
 * nothing between pushes. */
#ifndef RF_STATION_H
#define RF_STATION_H

#include "forecast.h"
#include "gather.h"
#include "link/hub.h"
#include "stream.h"

#include <refit/sender.h>

typedef struct rf_station {
    rf_supply supply;
    rf_hub hub;
    rf_feeds feeds;
    size_t next_feed; /* feeds take turns to pack */
    rf_gather gather;
    rf_stream stream;
    rf_forecast forecast; /* of the last dry run */
} rf_station;

/* Close it even after a failure. */
refit_status rf_station_open(rf_station *station, const refit_sender_config *config,
                             refit_error *error);
void rf_station_close(rf_station *station);

/* Starts a push with a new ticket, and takes the lease unless the pieces are bad. */
refit_status rf_station_begin(rf_station *station, rf_update_kind kind,
                              const refit_push_options *options, refit_error *error);
/* Revokes the lease. Call it even if begin failed. */
void rf_station_end(rf_station *station, refit_status status);

/* Starts the job in an RF_MSG_CONNECT, RF_MSG_GATHER or RF_MSG_STREAM. */
refit_status rf_station_take_job(rf_station *station, rf_message_type type, rf_reader *body,
                                 refit_error *error);

/* Moves any gather job or stream on, and packs one bucket if it can. Otherwise it waits up to a
 * tick for the hub, or for whatever else the caller has put in the node's poller. Either way it
 * then serves the lifelines. */
refit_status rf_station_work(rf_station *station, refit_error *error);

/* Answers requests for data until another kind of message comes, and gives that one, which the
 * caller closes. Gives NULL as the link when the queue is empty. */
refit_status rf_station_receive(rf_station *station, rf_link **from, rf_message *message,
                                refit_error *error);

/* Frees the links that are gone, and their feeds. `release` is asked first, and may say no. */
void rf_station_reap(rf_station *station, bool (*release)(void *context, rf_link *link),
                     void *context);

/* Lists this rank's pieces that the receivers with these plans do not take between them. */
refit_status rf_station_check(rf_station *station, const uint64_t *plan_ids, size_t count,
                              rf_problems *problems, refit_error *error);

/* On the push that has just succeeded. */
const refit_report *rf_station_report(rf_station *station, int64_t version);

#endif
