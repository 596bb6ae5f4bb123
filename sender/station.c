#include "station.h"

#include "base/system.h"
#include "memory/lease.h"
#include "registry.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

refit_status rf_station_open(rf_station *station, const refit_sender_config *config,
                             refit_error *error)
{
    rf_supply *supply = &station->supply;
    rf_node *node = &supply->node;
    RF_TRY(rf_node_open(node, &config->options, false, error));
    supply->ticket = rf_random_id();
    supply->bucket_bytes = config->bucket_bytes;
    if (config->bucket_bytes != 0 &&
        (config->bucket_bytes < RF_TABLE_ALIGN || config->bucket_bytes > REFIT_MAX_TENSOR_BYTES))
        return rf_fail(error, REFIT_INVALID, "bucket_bytes is %" PRIu64 "; it must be %d to 2^48",
                       config->bucket_bytes, RF_TABLE_ALIGN);
    RF_TRY(rf_source_open(&supply->source, node, error));
    return rf_hub_open(&station->hub, node->zmq, &node->endpoint, node->rank, error);
}

void rf_station_close(rf_station *station)
{
    RF_EACH (feed, &station->feeds)
        rf_feed_close(feed, &station->supply);
    free(station->feeds.items);
    rf_hub_close(&station->hub);
    rf_source_close(&station->supply.source, &station->supply.node);
    rf_node_close(&station->supply.node);
}

refit_status rf_station_begin(rf_station *station, refit_error *error)
{
    rf_supply *supply = &station->supply;
    supply->ticket++;
    rf_node_start_update(&supply->node);
    RF_TRY(rf_source_refresh(&supply->source, &supply->node, error));
    rf_node_progress(&supply->node);
    RF_EACH (feed, &station->feeds)
        rf_feed_rewind(feed, supply);
    rf_lease_set(&supply->source.lease, supply->ticket);
    return REFIT_OK;
}

void rf_station_end(rf_station *station)
{
    rf_lease_set(&station->supply.source.lease, RF_LEASE_REVOKED);
}

static rf_feed *find_feed(const rf_station *station, const rf_link *link)
{
    RF_EACH (feed, &station->feeds)
        if (feed->link == link)
            return feed;
    return NULL;
}

/* A receiver is given only the lease, its own ring, and the regions in the published layout. */
static void grant_region(const rf_station *station, rf_link *link)
{
    const rf_supply *supply = &station->supply;
    const rf_feed *feed = find_feed(station, link);
    int handle = -1, opened = -1;
    if (link->wanted == supply->source.lease.id)
        handle = supply->source.lease.handle;
    else if (feed && link->wanted == feed->ring.id)
        handle = feed->ring.handle;
    else
        RF_EACH (region, &supply->node.holdings.layout.regions)
            if (region->id == link->wanted)
                handle = opened = rf_registry_open_handle(region->id);

    rf_packet grant = {RF_PACKET_GRANT, link->wanted, 0};
    if (!rf_lifeline_send(link->lifeline, grant, handle))
        rf_lifeline_send(link->lifeline, grant, -1);
    link->wanted = 0;
    if (opened >= 0)
        close(opened);
}

/* Tells the receiver, which fails its engine. This rank goes on serving the others. */
static refit_status fail_feed(rf_station *station, rf_feed *feed, refit_status status,
                              refit_error *error)
{
    refit_error told;
    rf_set_message(&told, "sender rank %d failed: %s", station->supply.node.rank, error->message);
    rf_feed_close(feed, &station->supply);
    return rf_link_send(
        feed->link, rf_failure_message(station->supply.ticket, status, false, told.message), error);
}

static rf_feed *next_to_pack(rf_station *station)
{
    for (size_t tries = 0; tries < station->feeds.count; tries++) {
        rf_feed *feed = &station->feeds.items[station->next_feed++ % station->feeds.count];
        if (rf_feed_can_pack(feed, &station->supply))
            return feed;
    }
    return NULL;
}

refit_status rf_station_work(rf_station *station, refit_error *error)
{
    rf_node *node = &station->supply.node;
    RF_EACH (link, &station->hub.links)
        if ((*link)->wanted)
            grant_region(station, *link);

    rf_feed *feed = node->poller.ready ? NULL : next_to_pack(station); /* messages come first */
    if (feed) {
        refit_status status = rf_feed_pack(feed, &station->supply, error);
        if (status != REFIT_OK)
            RF_TRY(fail_feed(station, feed, status, error));
        rf_node_progress(node);
    }
    rf_hub_watch(&station->hub, &node->poller);
    RF_TRY(rf_node_wait(node, feed ? 0 : rf_node_tick(node), error));
    return node->poller.stirred ? rf_hub_read_lifelines(&station->hub, error) : REFIT_OK;
}

static refit_status answer(rf_station *station, rf_link *link, rf_message *request,
                           refit_error *error)
{
    if (request->ticket != station->supply.ticket)
        return REFIT_OK;
    if (!find_feed(station, link) && !RF_APPEND(&station->feeds, (rf_feed){.link = link}))
        return rf_fail_memory(error, "a receiver");
    rf_feed *feed = find_feed(station, link);
    refit_status status = rf_feed_answer(feed, &station->supply, request, error);
    rf_node_progress(&station->supply.node);
    return status == REFIT_OK ? REFIT_OK : fail_feed(station, feed, status, error);
}

refit_status rf_station_receive(rf_station *station, rf_link **from, rf_message *message,
                                refit_error *error)
{
    for (;;) {
        RF_TRY(rf_hub_receive(&station->hub, from, message, error));
        if (!*from || !rf_feed_answers(message->type))
            return REFIT_OK;
        refit_status status = answer(station, *from, message, error);
        rf_message_close(message);
        RF_TRY(status);
    }
}

void rf_station_reap(rf_station *station, bool (*release)(void *context, rf_link *link),
                     void *context)
{
    for (size_t index = station->hub.links.count; index-- > 0;) {
        rf_link *link = station->hub.links.items[index];
        if (!rf_link_gone(link) || (release && !release(context, link)))
            continue;
        rf_feed *feed = find_feed(station, link);
        if (feed) {
            rf_feed_close(feed, &station->supply);
            RF_REMOVE(&station->feeds, feed - station->feeds.items);
        }
        rf_hub_drop(&station->hub, index);
    }
}

static const rf_claims *find_claims(const rf_station *station, uint64_t plan_id)
{
    RF_EACH (feed, &station->feeds)
        if (feed->plan_id == plan_id && feed->layout_id == station->supply.source.layout_id)
            return &feed->claims;
    return NULL;
}

refit_status rf_station_check(rf_station *station, const uint64_t *plan_ids, size_t count,
                              rf_problems *problems, refit_error *error)
{
    const rf_claims *ranks[REFIT_MAX_RANKS];
    for (size_t rank = 0; rank < count; rank++) {
        ranks[rank] = find_claims(station, plan_ids[rank]);
        if (!ranks[rank]) {
            rf_problems_add(problems, RF_CONFLICT, "engine rank %zu is lost to sender rank %d",
                            rank, station->supply.node.rank);
            return REFIT_OK;
        }
    }
    return rf_claims_find_untaken(&station->supply.node.holdings.layout, ranks, count, problems,
                                  error);
}

uint64_t rf_station_staging_bytes(const rf_station *station)
{
    uint64_t bytes = 0;
    RF_EACH (feed, &station->feeds)
        bytes += feed->ring.bytes;
    return bytes;
}
