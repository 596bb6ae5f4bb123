#include "stream.h"

#include "base/system.h"
#include "copy/hash.h"

#include "plan/plan.h"
#include "region/registry.h"

#include <stdlib.h>

#define TURN_SECONDS 0.001

refit_status rf_stream_start(rf_stream *stream, const rf_supply *supply, rf_reader *body,
                             refit_error *error)
{
    if (stream->running || supply->order.kind != RF_UPDATE_STREAM || supply->order.exhausted)
        return rf_fail_malformed(error, "order to stream");
    while (!body->failed && !rf_reader_done(body)) {
        size_t size = rf_get_count(body, REFIT_MAX_RANKS);
        for (size_t rank = 0; rank < size; rank++)
            if (!RF_APPEND(&stream->audience,
                           (rf_audience_rank){rf_get_u64(body), rank ? 0 : size}))
                return rf_fail_memory(error, "a stream");
    }
    stream->running = !body->failed;
    return body->failed ? rf_fail_malformed(error, "order to stream") : REFIT_OK;
}

void rf_stream_close(rf_stream *stream)
{
    free(stream->audience.items);
    free(stream->boxes.items);
    rf_layout_free(&stream->tensor);
    *stream = (rf_stream){0};
}

typedef struct turn {
    rf_stream *stream;
    const rf_feeds *feeds;
    rf_supply *supply;
    refit_error *error;
} turn;

/* NULL if that receiver has failed or gone. */
static rf_feed *feed_at(const turn *t, size_t rank)
{
    return rf_feeds_find(t->feeds, t->supply, t->stream->audience.items[rank].plan_id);
}

static rf_plumbing plumbing_of(const turn *t, rf_feed *feed)
{
    return (rf_plumbing){&feed->spout, feed->outlets, rf_feed_crossing(feed, t->supply),
                         &feed->subscription, t->supply};
}

/* A failure that concerns one receiver ends only its feed. */
static refit_status contain(const turn *t, rf_feed *feed, refit_status status)
{
    return status == REFIT_OK ? REFIT_OK : rf_feed_fail(feed, t->supply, status, t->error);
}

/* Adds the boxes of the tensor that one receiver takes, and the ways in which they do not fit. */
static bool add_takers(rf_stream *stream, const rf_subscription *subscription,
                       rf_problems *problems)
{
    const rf_piece *tensor = stream->tensor.pieces.items;
    if (rf_patterns_match(&subscription->skip.names, tensor->name))
        return RF_APPEND(&stream->boxes, &tensor->box);
    rf_wants wants = rf_subscription_find(subscription, tensor->name);
    RF_EACH (want, &wants)
        if (rf_plan_check_fit(tensor, *want, problems) && rf_box_volume(&(*want)->box) > 0 &&
            !RF_APPEND(&stream->boxes, &(*want)->box))
            return false;
    return wants.count > 0 || !subscription->terms.takes_rest ||
           RF_APPEND(&stream->boxes, &tensor->box);
}

static refit_status check_engine(const turn *t, size_t first, size_t end)
{
    rf_stream *stream = t->stream;
    const rf_piece *tensor = stream->tensor.pieces.items;
    rf_problems problems;
    rf_problems_clear(&problems);
    stream->boxes.count = 0;
    bool whole = true; /* otherwise the engine is failing already */
    for (size_t rank = first; rank < end; rank++) {
        const rf_feed *feed = feed_at(t, rank);
        whole &= feed != NULL;
        if (feed && !add_takers(stream, &feed->subscription, &problems))
            return rf_fail_memory(t->error, "a stream");
    }
    if (whole && !rf_problems_any(&problems))
        rf_list_if_untaken(tensor, stream->boxes.items, stream->boxes.count, &problems);
    for (size_t rank = first; rank < end && rf_problems_any(&problems); rank++)
        if (feed_at(t, rank))
            RF_TRY(contain(t, feed_at(t, rank), rf_problems_refuse_stream(&problems, t->error)));
    return REFIT_OK;
}

static refit_status check_tensor(const turn *t)
{
    const rf_layout *layout = &t->stream->tensor;
    const rf_piece *tensor = layout->pieces.items;
    rf_node *node = &t->supply->node;
    const rf_patterns *only = &t->supply->order.only;
    if (tensor->delivered || !rf_box_is_whole(&tensor->box, tensor->shape))
        return rf_fail(t->error, REFIT_INVALID, "a stream must give whole tensors, unlike '%s'",
                       tensor->name);
    if (only->count > 0 && !rf_patterns_match(only, tensor->name))
        return rf_fail(t->error, REFIT_INVALID, "the stream gave '%s', which `only` leaves out",
                       tensor->name);
    if (tensor->processor == RF_CPU)
        return REFIT_OK;
    RF_TRY(rf_hardware_provide(&node->hardware, layout, t->error));
    RF_TRY(rf_node_await_caller(node, NULL, NULL, t->error));
    return rf_gpu_check_pieces(node->hardware.gpu, layout, true, t->error);
}

static refit_status finish(const turn *t)
{
    t->stream->running = false;
    for (size_t rank = 0; rank < t->stream->audience.count; rank++) {
        rf_feed *feed = feed_at(t, rank);
        if (feed)
            RF_TRY(contain(t, feed,
                           rf_spout_finish(plumbing_of(t, feed), t->stream->contents, t->error)));
    }
    return REFIT_OK;
}

static refit_status take_tensor(const turn *t)
{
    rf_stream *stream = t->stream;
    rf_node *node = &t->supply->node;
    refit_piece given;
    RF_TRY(rf_order_next(&t->supply->order, &given, t->error));
    rf_node_progress(node);
    if (!given.name)
        return finish(t);
    RF_TRY(rf_layout_describe(&stream->tensor, (refit_pieces){&given, 1}, &node->holdings.skip,
                              t->error));
    if (stream->tensor.pieces.count == 0)
        return REFIT_OK; /* it is skipped */
    RF_TRY(rf_registry_locate(&stream->tensor, t->error));
    RF_TRY(check_tensor(t));
    stream->contents += rf_hash_text(0, given.name);
    stream->rank = stream->served = 0;
    for (size_t first = 0, size; first < stream->audience.count; first += size) {
        size = stream->audience.items[first].engine_size;
        RF_TRY(check_engine(t, first, first + size));
    }
    return REFIT_OK;
}

/* Starts the feed's next portion of the tensor, if there is one. */
static refit_status start_portion(const turn *t, rf_feed *feed)
{
    const rf_subscription *subscription = &feed->subscription;
    const rf_piece *tensor = t->stream->tensor.pieces.items;
    if (!subscription->terms.supplied || rf_skip_matches(&subscription->skip, tensor->name))
        return REFIT_OK;
    rf_wants wants = rf_subscription_find(subscription, tensor->name);
    size_t next = t->stream->served++;
    if (next >= RF_MAX(wants.count, (size_t)subscription->terms.takes_rest))
        return REFIT_OK;
    return rf_spout_start(plumbing_of(t, feed), tensor, wants.count ? wants.items[next] : NULL,
                          t->error);
}

static refit_status pour(const turn *t, rf_feed *feed, bool *ready)
{
    rf_stream *stream = t->stream;
    if (stream->blocked_since == 0)
        stream->blocked_since = rf_now();
    RF_TRY(rf_feed_await_slot(feed, &feed->outlets[feed->spout.lane], t->supply,
                              stream->blocked_since, ready, t->error));
    if (!*ready)
        return REFIT_OK;
    stream->blocked_since = 0;
    if (!rf_spout_is_pouring(&feed->spout))
        return REFIT_OK; /* it was cut off */
    RF_TRY(contain(t, feed, rf_spout_pour(plumbing_of(t, feed), t->error)));
    rf_node_progress(&t->supply->node);
    return REFIT_OK;
}

static refit_status step(const turn *t, bool *ready)
{
    rf_stream *stream = t->stream;
    if (stream->tensor.pieces.count == 0 || stream->rank == stream->audience.count)
        return take_tensor(t);
    rf_feed *feed = feed_at(t, stream->rank);
    if (feed && !rf_spout_is_pouring(&feed->spout))
        RF_TRY(contain(t, feed, start_portion(t, feed)));
    if (feed && rf_spout_is_pouring(&feed->spout))
        return pour(t, feed, ready);
    stream->rank++;
    stream->served = 0;
    stream->blocked_since = 0;
    return REFIT_OK;
}

refit_status rf_stream_work(rf_stream *stream, const rf_feeds *feeds, rf_supply *supply, bool *busy,
                            refit_error *error)
{
    if (!stream->running)
        return REFIT_OK;
    turn t = {stream, feeds, supply, error};
    bool ready = true;
    for (double start = rf_now(); ready && stream->running && rf_now() - start < TURN_SECONDS;)
        RF_TRY(step(&t, &ready));
    *busy |= ready;
    return REFIT_OK;
}
