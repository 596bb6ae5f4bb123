#include "station.h"

#include "base/system.h"
#include "memory/lease.h"
#include "region/registry.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

refit_status rf_station_open(rf_station *station, const refit_sender_config *config,
                             refit_error *error)
{
    rf_supply *supply = &station->supply;
    rf_node *node = &supply->node;
    rf_node_config common = {&config->options, config->stream, config->key, config->log};
    RF_TRY(rf_node_open(node, common, RF_READ_FROM, error));
    rf_log_attend(&node->log); /* a sender acts only inside the caller's calls */
    supply->ticket = rf_random_id();
    supply->bucket_bytes = config->bucket_bytes;
    if (config->bucket_bytes != 0 &&
        (config->bucket_bytes < RF_TABLE_ALIGN || config->bucket_bytes > REFIT_MAX_TENSOR_BYTES))
        return rf_fail(error, REFIT_INVALID, "bucket_bytes is %" PRIu64 "; it must be %d to 2^48",
                       config->bucket_bytes, RF_TABLE_ALIGN);
    RF_TRY(rf_source_open(&supply->source, error));
    return rf_hub_open(&station->hub, node->zmq, &node->endpoint, node->rank, error);
}

void rf_station_close(rf_station *station)
{
    rf_gather_abort(&station->gather, &station->supply, REFIT_OK);
    rf_forecast_free(&station->forecast);
    RF_EACH (feed, &station->feeds)
        rf_feed_free(feed);
    free(station->feeds.items);
    rf_hub_close(&station->hub);
    rf_source_close(&station->supply.source);
    rf_node_close(&station->supply.node);
}

static bool offers_nccl(const rf_station *station)
{
    const rf_node *node = &station->supply.node;
    RF_EACH (feed, &station->feeds)
        if (feed->communicator.broken)
            return false;
    return (node->world_size > 1 || rf_endpoint_is_tcp(&node->endpoint)) &&
           !station->gather.communicator.broken;
}

refit_status rf_station_begin(rf_station *station, rf_update_kind kind,
                              const refit_push_options *options, refit_error *error)
{
    rf_supply *supply = &station->supply;
    rf_node *node = &supply->node;
    supply->ticket++;
    rf_node_start_update(node);
    rf_forecast_free(&station->forecast);
    supply->order = (rf_order){.kind = kind,
                               .verifies = options->verify,
                               .next = options->next,
                               .context = options->context,
                               .outline = options->outline};
    refit_status status =
        rf_patterns_add(&supply->order.only, options->only, options->only_count, error);
    if (status == REFIT_OK)
        status =
            rf_source_refresh(&supply->source, node, &supply->order, offers_nccl(station), error);
    RF_EACH (feed, &station->feeds)
        rf_feed_rewind(feed, supply);
    RF_TRY(status);
    RF_TRY(rf_node_await_caller(node, NULL, NULL, error));
    rf_node_progress(node);
    rf_lease_set(&supply->source.lease, supply->ticket);
    rf_node_enter(node, REFIT_PHASE_WAIT);
    station->next_feed = (size_t)node->rank; /* so that the ranks start on different receivers */
    return REFIT_OK;
}

static void close_orphans(rf_station *station)
{
    for (size_t index = station->feeds.count; index-- > 0;) {
        if (station->feeds.items[index].link)
            continue;
        rf_feed_free(&station->feeds.items[index]);
        RF_REMOVE(&station->feeds, index);
    }
}

void rf_station_end(rf_station *station, refit_status status)
{
    rf_lease_set(&station->supply.source.lease, RF_LEASE_REVOKED);
    if (status != REFIT_OK)
        rf_gather_abort(&station->gather, &station->supply, status);
    rf_stream_close(&station->stream);
    rf_patterns_free(&station->supply.order.only);
    close_orphans(station);
}

refit_status rf_station_take_job(rf_station *station, rf_message_type type, rf_reader *body,
                                 refit_error *error)
{
    station->supply.node.poller.ready = true; /* so that it starts at once */
    if (type == RF_MSG_STREAM)
        return rf_stream_start(&station->stream, &station->supply, body, error);
    return (type == RF_MSG_CONNECT ? rf_gather_connect : rf_gather_start)(
        &station->gather, &station->supply, body, error);
}

static rf_feed *find_feed(const rf_station *station, const rf_link *link)
{
    RF_EACH (feed, &station->feeds)
        if (feed->link == link)
            return feed;
    return NULL;
}

/* A receiver is lent only the lease, the beacon, its own rings, and the published regions. */
static int lend(const rf_station *station, const rf_link *link)
{
    const rf_source *source = &station->supply.source;
    const rf_feed *feed = find_feed(station, link);
    uint64_t id = link->wanted.value, chunk = link->wanted.count;
    if (id == source->lease.id)
        return rf_mapping_export(&source->lease, chunk);
    if (id == source->beacon.id)
        return rf_mapping_export(&source->beacon, chunk);
    for (int lane = 0; feed && lane < RF_LANES; lane++)
        if (id == feed->outlets[lane].ring.mapping.id)
            return rf_mapping_export(&feed->outlets[lane].ring.mapping, chunk);
    RF_EACH (region, &station->supply.node.holdings.layout.regions)
        if (id == region->id)
            return rf_registry_lend(id, chunk);
    return -1;
}

static void grant_region(const rf_station *station, rf_link *link)
{
    int descriptor = lend(station, link);
    rf_packet grant = {RF_PACKET_GRANT, link->wanted.value, link->wanted.count};
    if (!rf_lifeline_send(link->lifeline, grant, descriptor))
        rf_lifeline_send(link->lifeline, grant, -1);
    link->wanted = (rf_packet){0};
    if (descriptor >= 0)
        close(descriptor);
}

static refit_status answer_held(rf_station *station, rf_feed *feed, refit_error *error)
{
    rf_held_request held = feed->held;
    feed->held = (rf_held_request){0};
    rf_reader body = rf_reader_of(&held.body);
    refit_status status = rf_feed_answer(feed, &station->supply, held.type, &body, error);
    rf_writer_free(&held.body);
    return status;
}

/* Does what may wait for the GPU. */
static refit_status serve_feeds(rf_station *station, bool *packed, refit_error *error)
{
    rf_feeds *feeds = &station->feeds;
    close_orphans(station);
    RF_EACH (feed, feeds)
        if (feed->held.type)
            RF_TRY(answer_held(station, feed, error));
    if (station->supply.node.poller.ready) /* messages come first */
        return REFIT_OK;
    if (station->supply.order.kind != RF_UPDATE_PIECES)
        return rf_stream_work(&station->stream, feeds, &station->supply, packed, error);
    for (size_t tries = 0; !*packed && tries < feeds->count; tries++)
        RF_TRY(rf_feed_pack(&feeds->items[station->next_feed++ % feeds->count], &station->supply,
                            packed, error));
    return REFIT_OK;
}

refit_status rf_station_work(rf_station *station, refit_error *error)
{
    rf_node *node = &station->supply.node;
    RF_EACH (link, &station->hub.links)
        if ((*link)->wanted.value)
            grant_region(station, *link);

    bool packed = false;
    RF_TRY(rf_gather_poll(&station->gather, &station->feeds, &station->supply, error));
    if (!rf_gather_holds_gpu(&station->gather))
        RF_TRY(serve_feeds(station, &packed, error));
    RF_TRY(rf_gather_launch(&station->gather, &station->feeds, &station->supply, error));

    double patience = rf_gather_patience(&station->gather);
    rf_hub_watch(&station->hub, &node->poller);
    RF_TRY(rf_node_wait(node, packed ? 0 : RF_MIN(patience, rf_node_tick(node)), error));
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
    if (!rf_gather_holds_gpu(&station->gather))
        return rf_feed_answer(feed, &station->supply, request->type, &request->body, error);
    rf_writer_free(&feed->held.body);
    feed->held = (rf_held_request){.type = request->type};
    rf_put_rest(&feed->held.body, &request->body);
    return feed->held.body.failed ? rf_fail_memory(error, "a request") : REFIT_OK;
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
        if (feed)
            feed->link = NULL;
        rf_hub_drop(&station->hub, index);
    }
}

refit_status rf_station_check(rf_station *station, const uint64_t *plan_ids, size_t count,
                              rf_problems *problems, refit_error *error)
{
    const rf_claims *ranks[REFIT_MAX_RANKS];
    for (size_t rank = 0; rank < count; rank++) {
        const rf_feed *feed = rf_feeds_find(&station->feeds, &station->supply, plan_ids[rank]);
        if (!feed) {
            rf_problems_add(problems, RF_CONFLICT, "engine rank %zu is lost to sender rank %d",
                            rank, station->supply.node.rank);
            return REFIT_OK;
        }
        ranks[rank] = &feed->claims;
    }
    return rf_claims_find_untaken(&station->supply.node.holdings.layout, ranks, count, problems,
                                  error);
}

static uint64_t count_staging(const rf_station *station)
{
    uint64_t bytes = 0;
    RF_EACH (feed, &station->feeds)
        for (int lane = 0; lane < RF_LANES; lane++)
            bytes += feed->outlets[lane].ring.mapping.bytes;
    return bytes;
}

const refit_report *rf_station_report(rf_station *station, int64_t version)
{
    rf_node *node = &station->supply.node;
    rf_node_enter(node, REFIT_PHASE_WAIT);
    double *ours = node->phase_seconds;
    for (refit_phase phase = REFIT_PHASE_PLAN; phase < REFIT_PHASE_COUNT; phase++) {
        ours[phase] = RF_MIN(node->tally.phase_seconds[phase], ours[REFIT_PHASE_WAIT]);
        ours[REFIT_PHASE_WAIT] -= ours[phase];
    }
    return rf_node_report(node, version, count_staging(station));
}
