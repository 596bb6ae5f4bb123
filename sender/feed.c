#include "feed.h"

#include "base/system.h"

#include <stdlib.h>

rf_feed *rf_feeds_find(const rf_feeds *feeds, const rf_supply *supply, uint64_t plan_id)
{
    RF_EACH (feed, feeds)
        if (feed->link && feed->plan_id == plan_id && feed->layout_id == supply->source.layout_id)
            return feed;
    return NULL;
}

static void close_outlets(rf_feed *feed)
{
    for (int lane = 0; lane < RF_LANES; lane++)
        rf_outlet_close(&feed->outlets[lane]);
}

/* Drops everything but the link and the communicator. */
static void close_feed(rf_feed *feed)
{
    free(feed->claims.items);
    rf_arena_free(&feed->arena);
    rf_subscription_free(&feed->subscription);
    rf_spout_close(&feed->spout);
    close_outlets(feed);
    rf_writer_free(&feed->held.body);
    *feed = (rf_feed){.link = feed->link, .communicator = feed->communicator};
}

void rf_feed_free(rf_feed *feed)
{
    rf_communicator_close(&feed->communicator);
    close_feed(feed);
}

rf_crossing rf_feed_crossing(rf_feed *feed, rf_supply *supply)
{
    return (rf_crossing){&supply->node, feed->link, supply->ticket, &feed->communicator, 0};
}

refit_status rf_feed_fail(rf_feed *feed, const rf_supply *supply, refit_status status,
                          refit_error *error)
{
    if (status == REFIT_INTERRUPTED)
        return status;
    refit_error told;
    rf_set_message(&told, "sender rank %d failed: %s", supply->node.rank, error->message);
    close_feed(feed);
    return rf_link_send(feed->link, rf_failure_message(supply->ticket, status, false, told.message),
                        error);
}

refit_status rf_feed_await_slot(rf_feed *feed, const rf_outlet *outlet, const rf_supply *supply,
                                double since, bool *ready, refit_error *error)
{
    if (rf_link_hung_up(feed->link) || feed->link->abandoned == supply->ticket) {
        close_feed(feed);
        return REFIT_OK;
    }
    if (rf_outlet_has_free_slot(outlet, supply, feed->link))
        return REFIT_OK;
    if (rf_now() - since < supply->node.timeout / 2) {
        *ready = false;
        return REFIT_OK;
    }
    rf_set_message(error, "this receiver took no bucket for %.3g s, so it was left behind",
                   supply->node.timeout / 2);
    return rf_feed_fail(feed, supply, REFIT_TIMEOUT, error);
}

void rf_feed_rewind(rf_feed *feed, const rf_supply *supply)
{
    rf_spout_close(&feed->spout);
    for (int lane = 0; lane < RF_LANES; lane++)
        feed->outlets[lane].filled = 0;
    if (feed->layout_id != supply->source.layout_id || feed->held.type)
        close_feed(feed);
}

static refit_status send_layout(rf_feed *feed, const rf_supply *supply, refit_error *error)
{
    rf_writer reply = rf_message_start(RF_MSG_LAYOUT, supply->ticket);
    rf_put_all(&reply, &supply->source.description);
    return rf_link_send(feed->link, reply, error);
}

static refit_status take_claims(rf_feed *feed, const rf_supply *supply, rf_reader *body,
                                refit_error *error)
{
    close_feed(feed);
    uint64_t plan_id = rf_get_u64(body);
    RF_TRY(supply->order.kind == RF_UPDATE_STREAM
               ? rf_subscription_read(&feed->subscription, body, error)
               : rf_get_claims(body, &supply->node.holdings.layout, &feed->claims, &feed->arena,
                               error));
    if (!rf_reader_done(body))
        return rf_fail_malformed(error, "claim");
    feed->plan_id = plan_id;
    feed->layout_id = supply->source.layout_id;
    return rf_link_send(feed->link, rf_message_start(RF_MSG_CLAIMED, supply->ticket), error);
}

static refit_status put_digests(rf_writer *reply, const rf_feed *feed, const rf_node *node,
                                bool verifies, refit_error *error)
{
    RF_EACH (claim, &feed->claims) {
        if (!rf_claim_is_digested(claim, verifies))
            continue;
        const rf_piece *piece = &node->holdings.layout.pieces.items[claim->source];
        rf_executor *executor = node->hardware.executors[piece->processor];
        uint64_t digest;
        RF_TRY(executor->digest(executor, piece, &claim->box, claim->dtype, &digest, error));
        rf_put_u64(reply, digest);
    }
    return REFIT_OK;
}

static refit_status send_digests(rf_feed *feed, rf_supply *supply, rf_reader *body,
                                 refit_error *error)
{
    bool verifies = rf_get_int(body, 0, 1);
    if (!rf_reader_done(body))
        return rf_fail_malformed(error, "request for digests");
    rf_writer reply = rf_message_start(RF_MSG_DIGESTS, supply->ticket);
    refit_status status = put_digests(&reply, feed, &supply->node, verifies, error);
    if (status == REFIT_OK)
        return rf_link_send(feed->link, reply, error);
    rf_writer_free(&reply);
    return status;
}

static refit_status send_rings(rf_feed *feed, const rf_supply *supply, refit_error *error)
{
    rf_writer reply = rf_message_start(RF_MSG_RING, supply->ticket);
    for (int lane = 0; lane < RF_LANES; lane++) {
        const rf_mapping *ring = &feed->outlets[lane].ring.mapping;
        rf_put_int(&reply, ring->id != 0);
        if (ring->id != 0)
            rf_put_region(&reply, rf_mapping_name(ring));
    }
    return rf_link_send(feed->link, reply, error);
}

/* The receivers share the rank's staging evenly, and so do one receiver's lanes. */
static refit_status make_rings(rf_feed *feed, const rf_supply *supply, rf_reader *body,
                               refit_error *error)
{
    uint64_t receivers = (uint64_t)rf_get_int(body, 1, INT32_MAX / 2), shares = 0;
    uint64_t stream_bytes[RF_LANES];
    for (int lane = 0; lane < RF_LANES; lane++) {
        stream_bytes[lane] = rf_get_u64(body);
        shares += stream_bytes[lane] > 0 ? receivers : 0;
    }
    if (!rf_reader_done(body))
        return rf_fail_malformed(error, "request for a ring");
    close_outlets(feed);
    for (int lane = 0; lane < RF_LANES; lane++) {
        if (stream_bytes[lane] == 0)
            continue;
        rf_outlet *outlet = &feed->outlets[lane];
        RF_TRY(rf_outlet_open(outlet, supply, (rf_lane)lane, stream_bytes[lane], shares,
                              feed->link->remote, error));
        RF_TRY(rf_outlet_prepare(outlet, supply, &feed->claims, error));
    }
    return send_rings(feed, supply, error);
}

/* Only starts to connect. The other ranks may be meeting other receivers first. */
static refit_status meet(rf_feed *feed, const rf_supply *supply, rf_reader *body,
                         refit_error *error)
{
    rf_nccl_meeting meeting;
    meeting.rank = (int)rf_get_int(body, 1, REFIT_MAX_RANKS);
    meeting.world_size = (int)rf_get_int(body, meeting.rank + 1, REFIT_MAX_RANKS + 1);
    rf_get_meeting(body, &meeting);
    if (!rf_reader_done(body))
        return rf_fail_malformed(error, "request to connect");
    return rf_communicator_connect(&feed->communicator, supply->node.hardware.gpu, &meeting, error);
}

bool rf_feed_answers(rf_message_type type)
{
    return type == RF_MSG_DESCRIBE || type == RF_MSG_CLAIM || type == RF_MSG_DIGEST ||
           type == RF_MSG_FETCH || type == RF_MSG_MEET;
}

static refit_status answer(rf_feed *feed, rf_supply *supply, rf_message_type type, rf_reader *body,
                           refit_error *error)
{
    if (type == RF_MSG_DESCRIBE)
        return send_layout(feed, supply, error);
    if (type == RF_MSG_CLAIM)
        return take_claims(feed, supply, body, error);
    if (type == RF_MSG_MEET)
        return meet(feed, supply, body, error);
    if (feed->layout_id != supply->source.layout_id)
        return rf_fail(error, REFIT_PEER, "a receiver asked for data that it has not claimed");
    if (type == RF_MSG_DIGEST)
        return send_digests(feed, supply, body, error);
    return make_rings(feed, supply, body, error);
}

refit_status rf_feed_answer(rf_feed *feed, rf_supply *supply, rf_message_type type, rf_reader *body,
                            refit_error *error)
{
    refit_status status = answer(feed, supply, type, body, error);
    rf_node_progress(&supply->node);
    return status == REFIT_OK ? REFIT_OK : rf_feed_fail(feed, supply, status, error);
}

static refit_status pack_bucket(rf_feed *feed, rf_outlet *outlet, rf_supply *supply,
                                refit_error *error)
{
    RF_TRY(rf_outlet_prepare(outlet, supply, &feed->claims, error));
    rf_bucket bucket = rf_ring_bucket(&outlet->ring, outlet->packing.end, outlet->filled);
    RF_TRY(rf_outlet_pack(outlet, supply, bucket, false, error));
    RF_TRY(
        rf_outlet_ship(outlet, rf_feed_crossing(feed, supply), bucket.end - bucket.begin, error));
    return rf_outlet_publish(outlet, supply, feed->link, error);
}

refit_status rf_feed_pack(rf_feed *feed, rf_supply *supply, bool *packed, refit_error *error)
{
    for (rf_outlet *outlet = feed->outlets; outlet < feed->outlets + RF_LANE_GATHER; outlet++) {
        if (!rf_ring_has_bucket(&outlet->ring, outlet->packing.end, outlet->filled) ||
            !rf_outlet_is_wanted(outlet, supply, feed->link))
            continue;
        *packed = true;
        refit_status status = pack_bucket(feed, outlet, supply, error);
        rf_node_progress(&supply->node);
        /* A shared ring is packed unasked, perhaps before the offer, so its receiver might miss a
         * failure that is told to it alone, and go on trusting its claims. */
        bool asked = outlet->mirrored;
        return status == REFIT_OK || !asked ? status : rf_feed_fail(feed, supply, status, error);
    }
    return REFIT_OK;
}
