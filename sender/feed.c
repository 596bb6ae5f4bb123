#include "feed.h"

#include "base/system.h"
#include "memory/ring.h"

#include <stdlib.h>

/* Large enough to keep hand-overs cheap, and small enough to be unpacked from the cache. */
#define DEFAULT_SLOT_BYTES_PER_CORE (UINT64_C(4) << 20)
#define DEFAULT_STAGING_BYTES (UINT64_C(64) << 20)

void rf_feed_close(rf_feed *feed, const rf_supply *supply)
{
    free(feed->claims.items);
    rf_arena_free(&feed->arena);
    rf_table_free(&feed->packing);
    supply->node.memory->release(&feed->ring);
    *feed = (rf_feed){.link = feed->link};
}

void rf_feed_rewind(rf_feed *feed, const rf_supply *supply)
{
    feed->packed = 0;
    if (feed->layout_id != supply->source.layout_id)
        rf_feed_close(feed, supply);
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
    rf_feed_close(feed, supply);
    uint64_t plan_id = rf_get_u64(body);
    RF_TRY(rf_get_claims(body, &supply->node.holdings.layout, &feed->claims, &feed->arena, error));
    if (!rf_reader_done(body))
        return rf_fail_malformed(error, "claim");
    feed->plan_id = plan_id;
    feed->layout_id = supply->source.layout_id;
    return rf_link_send(feed->link, rf_message_start(RF_MSG_CLAIMED, supply->ticket), error);
}

static refit_status put_digests(rf_writer *reply, const rf_feed *feed, rf_node *node,
                                refit_error *error)
{
    RF_EACH (claim, &feed->claims) {
        if (claim->kind != RF_CLAIM_DIGEST)
            continue;
        uint64_t digest;
        RF_TRY(node->executor->digest(node->executor,
                                      &node->holdings.layout.pieces.items[claim->source],
                                      &claim->box, claim->dtype, &digest, error));
        rf_put_u64(reply, digest);
    }
    return REFIT_OK;
}

static refit_status send_digests(rf_feed *feed, rf_supply *supply, refit_error *error)
{
    rf_writer reply = rf_message_start(RF_MSG_DIGESTS, supply->ticket);
    refit_status status = put_digests(&reply, feed, &supply->node, error);
    if (status == REFIT_OK)
        return rf_link_send(feed->link, reply, error);
    rf_writer_free(&reply);
    return status;
}

static refit_status build_packing(rf_feed *feed, const rf_holdings *holdings, refit_error *error)
{
    if (feed->packing_serial == holdings->serial)
        return REFIT_OK;
    rf_table_free(&feed->packing);
    feed->packing_serial = 0;
    RF_EACH (claim, &feed->claims) {
        const rf_piece *piece = &holdings->layout.pieces.items[claim->source];
        if (claim->kind == RF_CLAIM_BUCKET)
            RF_TRY(rf_table_add(&feed->packing, &claim->box, rf_stream_side(claim->dtype),
                                rf_piece_side(piece, piece->address), error));
    }
    feed->packing_serial = holdings->serial;
    return REFIT_OK;
}

/* The receivers share the rank's two buckets of staging evenly. */
static uint64_t slot_bytes(const rf_feed *feed, const rf_supply *supply, uint64_t receivers)
{
    uint64_t staging = supply->bucket_bytes ? 2 * supply->bucket_bytes : DEFAULT_STAGING_BYTES;
    uint64_t slot = staging / receivers / RF_RING_SLOTS;
    uint64_t cores = (uint64_t)RF_MAX(rf_core_count() / supply->node.world_size, 1);
    if (!supply->bucket_bytes)
        slot = RF_MIN(slot, DEFAULT_SLOT_BYTES_PER_CORE * cores);
    slot = RF_MIN(slot, feed->packing.end);
    return RF_MAX(slot - slot % RF_TABLE_ALIGN, RF_TABLE_ALIGN);
}

static refit_status make_ring(rf_feed *feed, const rf_supply *supply, rf_reader *body,
                              refit_error *error)
{
    int64_t receivers = rf_get_int(body, 1, INT32_MAX / 2);
    if (!rf_reader_done(body))
        return rf_fail_malformed(error, "request for a ring");
    supply->node.memory->release(&feed->ring);
    RF_TRY(build_packing(feed, &supply->node.holdings, error));
    RF_TRY(rf_memory_create_backed(supply->node.memory,
                                   RF_RING_SLOTS * slot_bytes(feed, supply, (uint64_t)receivers),
                                   &feed->ring, error));
    feed->packed = 0;

    rf_writer reply = rf_message_start(RF_MSG_RING, supply->ticket);
    rf_put_region(&reply, rf_mapping_name(&feed->ring));
    return rf_link_send(feed->link, reply, error);
}

bool rf_feed_answers(rf_message_type type)
{
    return type == RF_MSG_DESCRIBE || type == RF_MSG_CLAIM || type == RF_MSG_DIGEST ||
           type == RF_MSG_FETCH;
}

refit_status rf_feed_answer(rf_feed *feed, rf_supply *supply, rf_message *request,
                            refit_error *error)
{
    if (request->type == RF_MSG_DESCRIBE)
        return send_layout(feed, supply, error);
    if (request->type == RF_MSG_CLAIM)
        return take_claims(feed, supply, &request->body, error);
    if (feed->layout_id != supply->source.layout_id)
        return rf_fail(error, REFIT_PEER, "a receiver asked for data that it has not claimed");
    if (request->type == RF_MSG_DIGEST)
        return send_digests(feed, supply, error);
    return make_ring(feed, supply, &request->body, error);
}

bool rf_feed_can_pack(const rf_feed *feed, const rf_supply *supply)
{
    uint64_t freed = rf_link_peer_buckets(feed->link, rf_stream_id(supply->ticket, &feed->ring));
    return feed->ring.id != 0 && feed->packed - freed < RF_RING_SLOTS &&
           rf_ring_has_bucket(&feed->ring, &feed->packing, feed->packed);
}

refit_status rf_feed_pack(rf_feed *feed, rf_supply *supply, refit_error *error)
{
    RF_TRY(build_packing(feed, &supply->node.holdings, error));
    rf_bucket bucket = rf_ring_bucket(&feed->ring, &feed->packing, feed->packed);
    /* A stream that fits in the ring finds it cold, and has no unpacking to leave cores for. */
    bool laps = rf_ring_has_bucket(&feed->ring, &feed->packing, RF_RING_SLOTS);
    rf_run run = {.table = &feed->packing,
                  .begin = bucket.begin,
                  .end = bucket.end,
                  .to_shift = bucket.shift,
                  .read_soon = laps,
                  .sharers = laps ? supply->node.world_size : (supply->node.world_size + 1) / 2};
    RF_TRY(supply->node.executor->run(supply->node.executor, &run, error));
    return rf_link_count_buckets(feed->link, rf_stream_id(supply->ticket, &feed->ring),
                                 ++feed->packed, error);
}
