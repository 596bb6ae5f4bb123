#include "gather.h"

#include "base/system.h"

#include <math.h>
#include <stdlib.h>

#define NO_ROUND UINT64_MAX

static void enter_state(rf_gather *gather, rf_gather_state state)
{
    gather->state = state;
    gather->since = rf_now();
}

refit_status rf_gather_connect(rf_gather *gather, const rf_supply *supply, rf_reader *body,
                               refit_error *error)
{
    const rf_node *node = &supply->node;
    rf_nccl_meeting meeting = {.rank = node->rank, .world_size = node->world_size};
    rf_get_meeting(body, &meeting);
    if (!rf_reader_done(body) || gather->state != RF_GATHER_IDLE)
        return rf_fail_malformed(error, "order to connect");
    enter_state(gather, RF_GATHER_CONNECTING);
    return rf_communicator_connect(&gather->communicator, node->hardware.gpu, &meeting, error);
}

/* The first round, from `round` on, in which this rank has something to move. */
static uint64_t next_round(const rf_gather *gather, uint64_t round)
{
    uint64_t next = NO_ROUND;
    RF_EACH (leg, &gather->legs)
        if (round <= (leg->end - 1) / leg->slot)
            next = RF_MIN(next, RF_MAX(round, leg->begin / leg->slot));
    return next;
}

refit_status rf_gather_start(rf_gather *gather, const rf_supply *supply, rf_reader *body,
                             refit_error *error)
{
    const rf_node *node = &supply->node;
    rf_legs *legs = &gather->legs;
    if (gather->state != RF_GATHER_IDLE || gather->communicator.id == 0)
        return rf_fail_malformed(error, "order to gather");
    legs->count = 0;
    if (!rf_get_legs(body, node->world_size, legs))
        return rf_fail_memory(error, "the gather route");
    if (!rf_reader_done(body))
        return rf_fail_malformed(error, "order to gather");

    size_t kept = 0; /* in order, which is how NCCL matches the calls between two ranks */
    RF_EACH (leg, legs)
        if (leg->source == node->rank || leg->relay == node->rank)
            legs->items[kept++] = *leg;
    legs->count = kept;
    gather->primed = false;
    gather->packing_round = next_round(gather, 0);
    enter_state(gather, kept > 0 ? RF_GATHER_WAITING : RF_GATHER_FINISHED);
    return REFIT_OK;
}

/* What one leg moves in one round, and this rank's end of it. */
typedef struct hop {
    bool sends;
    rf_feed *feed;     /* NULL if it is gone, or does not fit the leg */
    rf_outlet *outlet; /* in that feed */
    uint64_t begin, end;
    uintptr_t address; /* of `begin`, in the outlet's ring */
} hop;

/* False if the leg has nothing in that round. */
static bool find_hop(const rf_leg *leg, uint64_t round, const rf_feeds *feeds,
                     const rf_supply *supply, hop *out)
{
    if (round < leg->begin / leg->slot || round > (leg->end - 1) / leg->slot)
        return false;
    uint64_t start = round * leg->slot;
    *out = (hop){.sends = leg->source == supply->node.rank,
                 .begin = RF_MAX(leg->begin, start),
                 .end = RF_MIN(leg->end, start + leg->slot)};
    rf_feed *feed = rf_feeds_find(feeds, supply, leg->plan_id);
    rf_outlet *outlet = feed ? &feed->outlets[out->sends ? RF_LANE_GATHER : RF_LANE_RELAY] : NULL;
    if (!outlet || outlet->ring.slot < leg->slot ||
        (out->sends && outlet->packing.end != leg->end - leg->begin))
        return true;
    out->feed = feed;
    out->outlet = outlet;
    out->address = outlet->ring.address + round % RF_RING_SLOTS * leg->slot + (out->begin - start);
    return true;
}

static bool is_relayed(const hop *h, uint64_t round)
{
    return h->feed && !h->sends && h->outlet->filled == round;
}

static refit_status publish_round(const rf_gather *gather, const rf_feeds *feeds,
                                  const rf_supply *supply, refit_error *error)
{
    hop h;
    RF_EACH (leg, &gather->legs)
        if (find_hop(leg, gather->moving_round, feeds, supply, &h) &&
            is_relayed(&h, gather->moving_round))
            RF_TRY(rf_outlet_publish(h.outlet, supply, h.feed->link, error));
    return REFIT_OK;
}

refit_status rf_gather_poll(rf_gather *gather, const rf_feeds *feeds, rf_supply *supply,
                            refit_error *error)
{
    if (!rf_gather_holds_gpu(gather))
        return REFIT_OK;
    const rf_hardware *hardware = &supply->node.hardware;
    bool moved, packed;
    RF_TRY(rf_stream_poll(hardware->gpu, hardware->stream, &packed, error));
    RF_TRY(rf_communicator_poll(&gather->communicator, &moved, error));
    if (!moved || !packed)
        return REFIT_OK;
    rf_node_progress(&supply->node);
    bool rounds = gather->state == RF_GATHER_MOVING;
    enter_state(gather, rounds && gather->packing_round != NO_ROUND ? RF_GATHER_WAITING
                                                                    : RF_GATHER_FINISHED);
    if (gather->state == RF_GATHER_FINISHED)
        rf_mapping_release(&gather->spare);
    return rounds ? publish_round(gather, feeds, supply, error) : REFIT_OK;
}

static refit_status provide_spare(rf_gather *gather, const rf_supply *supply, refit_error *error)
{
    uint64_t bytes = 0;
    RF_EACH (leg, &gather->legs)
        bytes = RF_MAX(bytes, leg->slot);
    if (gather->spare.bytes >= bytes)
        return REFIT_OK;
    return rf_mapping_create(supply->node.hardware.memories[RF_GPU], bytes, &gather->spare, error);
}

static refit_status list_shipments(rf_gather *gather, const rf_feeds *feeds,
                                   const rf_supply *supply, refit_error *error)
{
    gather->shipments.count = 0;
    hop h;
    RF_EACH (leg, &gather->legs) {
        if (!find_hop(leg, gather->moving_round, feeds, supply, &h))
            continue;
        if (!h.feed)
            RF_TRY(provide_spare(gather, supply, error));
        rf_shipment shipment = {h.sends, h.sends ? leg->relay : leg->source,
                                h.feed ? h.address : gather->spare.address, h.end - h.begin};
        if (!RF_APPEND(&gather->shipments, shipment))
            return rf_fail_memory(error, "the gather route");
    }
    return REFIT_OK;
}

static refit_status pack_round(const rf_gather *gather, const rf_feeds *feeds,
                               const rf_supply *supply, refit_error *error)
{
    hop h;
    RF_EACH (leg, &gather->legs) {
        if (!find_hop(leg, gather->packing_round, feeds, supply, &h) || !h.sends || !h.feed)
            continue;
        uint64_t begin = h.begin - leg->begin;
        RF_TRY(rf_outlet_prepare(h.outlet, supply, &h.feed->claims, error));
        RF_TRY(rf_outlet_pack(h.outlet, supply,
                              (rf_bucket){begin, h.end - leg->begin, h.address - begin}, true,
                              error));
    }
    return REFIT_OK;
}

refit_status rf_gather_launch(rf_gather *gather, const rf_feeds *feeds, const rf_supply *supply,
                              refit_error *error)
{
    if (gather->state != RF_GATHER_WAITING)
        return REFIT_OK;
    /* The first step only packs, and each later one moves what the step before it packed. */
    uint64_t round = gather->primed ? gather->packing_round : NO_ROUND;
    bool ready = true;
    hop h;
    RF_EACH (leg, &gather->legs)
        if (find_hop(leg, round, feeds, supply, &h) && is_relayed(&h, round))
            RF_TRY(rf_feed_await_slot(h.feed, h.outlet, supply, gather->since, &ready, error));
    if (!ready)
        return REFIT_OK;

    gather->moving_round = round;
    if (gather->primed)
        gather->packing_round = next_round(gather, round + 1);
    gather->primed = true;
    enter_state(gather, RF_GATHER_MOVING);
    RF_TRY(list_shipments(gather, feeds, supply, error));
    RF_TRY(pack_round(gather, feeds, supply, error));
    if (gather->shipments.count == 0)
        return REFIT_OK;
    return rf_communicator_exchange(&gather->communicator, &gather->shipments, error);
}

double rf_gather_patience(const rf_gather *gather)
{
    if (gather->state == RF_GATHER_FINISHED)
        return 0;
    return rf_gather_holds_gpu(gather) ? rf_hardware_patience(gather->since) : INFINITY;
}

bool rf_gather_take_finished(rf_gather *gather)
{
    bool finished = gather->state == RF_GATHER_FINISHED;
    if (finished)
        gather->state = RF_GATHER_IDLE;
    return finished;
}

void rf_gather_abort(rf_gather *gather, const rf_supply *supply, refit_status cause)
{
    const rf_hardware *hardware = &supply->node.hardware;
    gather->communicator.broken |= gather->state == RF_GATHER_CONNECTING && cause == REFIT_TIMEOUT;
    rf_communicator_close(&gather->communicator);
    if (gather->state == RF_GATHER_MOVING)
        rf_stream_wait(hardware->gpu, hardware->stream, NULL);
    free(gather->legs.items);
    free(gather->shipments.items);
    rf_mapping_release(&gather->spare);
    *gather = (rf_gather){.communicator = gather->communicator};
}
