#include "spout.h"

static refit_status send_bucket(rf_plumbing p, refit_error *error)
{
    rf_spout *spout = p.spout;
    rf_outlet *outlet = &p.outlets[spout->lane];
    RF_TRY(rf_outlet_ship(outlet, p.crossing, spout->fill, error));
    rf_writer message = rf_message_start(RF_MSG_BUCKET, p.supply->ticket);
    rf_put_int(&message, spout->lane);
    rf_put_region(&message, rf_mapping_name(&outlet->ring.mapping));
    rf_put_u64(&message, outlet->filled++);
    rf_put_u64(&message, spout->fill);
    rf_put_all(&message, &spout->labels);
    rf_writer_free(&spout->labels);
    spout->fill = 0;
    return rf_link_send(p.crossing.link, message, error);
}

static refit_status flush(rf_plumbing p, refit_error *error)
{
    return p.spout->fill > 0 ? send_bucket(p, error) : REFIT_OK;
}

/* An empty bucket that takes both slots makes us wait until the receiver has mapped the ring. It
 * could not ask for the ring later, when we may be inside the stream's collectives. */
static refit_status open_ring(rf_plumbing p, refit_error *error)
{
    rf_outlet *outlet = &p.outlets[p.spout->lane];
    RF_TRY(rf_outlet_open(outlet, p.supply, p.spout->lane, UINT64_MAX, p.subscription->terms.shares,
                          p.crossing.link->remote, error));
    outlet->filled = RF_RING_SLOTS - 1;
    return send_bucket(p, error);
}

static refit_status build_table(rf_plumbing p, const rf_piece *tensor, const rf_piece *want,
                                refit_error *error)
{
    rf_table *table = &p.spout->table;
    rf_table_free(table);
    if (rf_box_volume(&want->box) == 0)
        return REFIT_OK;
    RF_TRY(
        rf_table_add(table, &want->box, rf_stream_side(want->dtype), rf_local_side(tensor), error));
    rf_executor *executor = p.supply->node.hardware.executors[tensor->processor];
    return executor->load(executor, table, error);
}

/* The tensor will be gone by the time that the receiver verifies, so its digest goes with it. */
static refit_status put_digest(rf_plumbing p, const rf_piece *tensor, const rf_piece *want,
                               refit_error *error)
{
    rf_executor *executor = p.supply->node.hardware.executors[tensor->processor];
    uint64_t digest = 0;
    if (rf_box_volume(&want->box) > 0)
        RF_TRY(executor->digest(executor, tensor, &want->box, want->dtype, &digest, error));
    rf_put_u64(&p.spout->labels, digest);
    return REFIT_OK;
}

refit_status rf_spout_start(rf_plumbing p, const rf_piece *tensor, const rf_piece *want,
                            refit_error *error)
{
    rf_spout *spout = p.spout;
    const rf_terms *terms = &p.subscription->terms;
    rf_piece whole = *tensor;
    whole.region = RF_NO_REGION;
    whole.processor = terms->rest_processor;
    const rf_piece *target = want ? want : &whole;
    rf_lane lane = rf_choose_way(tensor, target, (rf_reach){.access = terms->access}).lane;
    uint64_t length = rf_portion_bytes(target);
    if (lane != spout->lane || spout->fill + length > p.outlets[lane].ring.slot)
        RF_TRY(flush(p, error));
    spout->lane = lane;
    if (p.outlets[lane].ring.slot == 0)
        RF_TRY(open_ring(p, error));

    RF_TRY(build_table(p, tensor, target, error));
    spout->poured = 0;
    spout->length = length;
    rf_put_int(&spout->labels, want ? want - p.subscription->wants.pieces.items + 1 : 0);
    if (!want)
        rf_put_piece(&spout->labels, &whole);
    return want && p.supply->order.verifies ? put_digest(p, tensor, want, error) : REFIT_OK;
}

refit_status rf_spout_pour(rf_plumbing p, refit_error *error)
{
    rf_spout *spout = p.spout;
    const rf_outlet *outlet = &p.outlets[spout->lane];
    const rf_ring *ring = &outlet->ring;
    uint64_t bytes = RF_MIN(spout->length - spout->poured, ring->slot - spout->fill);
    rf_run run = {.table = &spout->table,
                  .begin = spout->poured,
                  .end = spout->poured + bytes,
                  .to_shift = rf_ring_slot(ring, outlet->filled) + spout->fill - spout->poured,
                  .read_soon = true,
                  .sharers = (int)p.subscription->terms.suppliers};
    rf_executor *executor = p.supply->node.hardware.executors[rf_lanes[spout->lane].packer];
    if (spout->table.end > 0)
        RF_TRY(executor->run(executor, &run, error));
    spout->poured += bytes;
    spout->fill += bytes;
    /* A receiver waits for the rest of a portion that it has begun, and for nothing else. If that
     * stayed here while we waited in a collective for a rank that is blocked on the same receiver,
     * nobody could move. */
    bool spans_buckets = spout->length > ring->slot;
    return spans_buckets || spout->fill == ring->slot ? send_bucket(p, error) : REFIT_OK;
}

refit_status rf_spout_finish(rf_plumbing p, uint64_t contents, refit_error *error)
{
    RF_TRY(flush(p, error));
    rf_writer last = rf_message_start(RF_MSG_LAST, p.supply->ticket);
    rf_put_u64(&last, contents);
    return rf_link_send(p.crossing.link, last, error);
}

void rf_spout_close(rf_spout *spout)
{
    rf_writer_free(&spout->labels);
    rf_table_free(&spout->table);
    *spout = (rf_spout){0};
}
