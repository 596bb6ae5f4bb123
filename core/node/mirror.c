#include "node/mirror.h"

#include "base/system.h"

#include <string.h>

/* Small enough to stay in the cache through ZeroMQ's copies. */
#define MESSAGE_CARGO_BYTES (UINT64_C(256) << 10)

/* Half the timeout, since a sender's other receivers wait too, and must outlast this one. */
static refit_status await_nccl(rf_crossing c, refit_error *error)
{
    for (double since = rf_now();;) {
        bool idle;
        RF_TRY(rf_communicator_poll(c.communicator, &idle, error));
        if (idle)
            return REFIT_OK;
        rf_link_read_lifeline(c.link);
        if (rf_link_hung_up(c.link) || c.link->abandoned == c.ticket)
            return rf_fail(error, REFIT_PEER, "the other side of an NCCL transfer %s",
                           rf_link_hung_up(c.link) ? rf_link_fate(c.link) : "gave up");
        if (rf_now() - since > c.node->timeout / 2)
            return rf_fail(error, REFIT_TIMEOUT, "a bucket has not crossed over NCCL in %.3g s",
                           c.node->timeout / 2);
        RF_TRY(rf_node_wait(c.node, rf_hardware_patience(since), error));
    }
}

static refit_status run_transfer(rf_crossing c, rf_shipment shipment, refit_error *error)
{
    if (c.communicator->id == 0)
        return rf_fail(error, REFIT_PEER, "a peer asked for NCCL without connecting it");
    RF_TRY(await_nccl(c, error)); /* it may still be connecting */
    RF_TRY(rf_communicator_exchange(c.communicator, &(rf_shipments){&shipment, 1, 1}, error));
    return await_nccl(c, error);
}

static refit_status transfer(rf_crossing c, bool sends, const rf_ring *ring, rf_cargo cargo,
                             refit_error *error)
{
    refit_status status = run_transfer(
        c, (rf_shipment){sends, c.peer, ring->address + cargo.offset, cargo.bytes}, error);
    rf_communicator *communicator = c.communicator;
    communicator->has_worked |= status == REFIT_OK;
    if (status == REFIT_OK)
        return REFIT_OK;
    /* A network that NCCL cannot cross may show only as a first transfer that never ends. */
    communicator->broken |= status == REFIT_TIMEOUT && !communicator->has_worked;
    rf_communicator_close(communicator);
    rf_link_abandon(c.link, c.ticket);
    return status;
}

static rf_writer start_cargo(uint64_t ticket, rf_cargo cargo)
{
    rf_writer message = rf_message_start(RF_MSG_CARGO, ticket);
    rf_put_int(&message, cargo.lane);
    rf_put_u64(&message, cargo.ring_id);
    rf_put_u64(&message, cargo.offset);
    rf_put_u64(&message, cargo.bytes);
    return message;
}

rf_cargo rf_get_cargo(rf_reader *body)
{
    rf_cargo cargo;
    cargo.lane = (rf_lane)rf_get_int(body, 0, RF_LANE_GATHER - 1);
    cargo.ring_id = rf_get_u64(body);
    cargo.offset = (uint64_t)rf_get_int(body, 0, REFIT_MAX_TENSOR_BYTES);
    cargo.bytes = (uint64_t)rf_get_int(body, 1, REFIT_MAX_TENSOR_BYTES);
    return cargo;
}

refit_status rf_mirror_send(rf_crossing c, const rf_ring *ring, rf_lane lane, uint64_t bucket,
                            uint64_t bytes, refit_error *error)
{
    rf_cargo cargo = {lane, ring->mapping.id, rf_ring_slot_offset(ring, bucket), bytes};
    if (rf_lanes[lane].ring == RF_GPU && bytes > 0) {
        RF_TRY(rf_link_send(c.link, start_cargo(c.ticket, cargo), error));
        return transfer(c, true, ring, cargo, error);
    }
    for (uint64_t end = cargo.offset + bytes; cargo.offset < end; cargo.offset += cargo.bytes) {
        cargo.bytes = RF_MIN(end - cargo.offset, MESSAGE_CARGO_BYTES);
        RF_TRY(rf_link_send_with(c.link, start_cargo(c.ticket, cargo),
                                 (const char *)ring->mapping.address + cargo.offset, cargo.bytes,
                                 error));
    }
    return REFIT_OK;
}

refit_status rf_mirror_receive(rf_crossing c, const rf_ring *ring, rf_cargo cargo,
                               const rf_reader *body, refit_error *error)
{
    bool by_nccl = rf_lanes[cargo.lane].ring == RF_GPU;
    if (body->failed || cargo.ring_id != ring->mapping.id ||
        cargo.offset + cargo.bytes > ring->mapping.bytes ||
        body->size - body->at != (by_nccl ? 0 : cargo.bytes))
        return rf_fail_malformed(error, "bucket");
    if (by_nccl)
        return transfer(c, false, ring, cargo, error);
    memcpy((char *)ring->mapping.address + cargo.offset, body->data + body->at, cargo.bytes);
    return REFIT_OK;
}
