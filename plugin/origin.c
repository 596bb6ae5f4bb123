#include "origin.h"

#include "base/fork.h"
#include "node/ring.h"

#include <stdlib.h>
#include <string.h>

refit_status rf_origin_ask(rf_origin *origin, rf_writer request, rf_message_type reply,
                           refit_error *error)
{
    origin->awaited = reply;
    return rf_link_send(&origin->link, request, error);
}

static void forget_layout(rf_origin *origin)
{
    origin->layout_id = 0;
    rf_layout_free(&origin->layout);
    rf_skip_free(&origin->skip);
}

static refit_status take_layout(rf_origin *origin, rf_reader *body, refit_error *error)
{
    forget_layout(origin);
    origin->lease_name = rf_get_region(body);
    origin->card = rf_get_card(body);
    RF_TRY(rf_get_skip(body, &origin->skip, error));
    RF_TRY(rf_get_layout(body, &origin->layout, error));
    if (rf_reader_done(body))
        origin->layout_id = origin->offered_layout_id;
    return REFIT_OK;
}

static refit_status take_digests(rf_origin *origin, rf_reader *body, refit_error *error)
{
    origin->digests.count = 0;
    while (!body->failed && !rf_reader_done(body))
        if (!RF_APPEND(&origin->digests, rf_get_u64(body)))
            return rf_fail_memory(error, "digests");
    return REFIT_OK;
}

static void take_rings(rf_origin *origin, rf_reader *body)
{
    for (int lane = 0; lane < RF_LANES; lane++)
        origin->rings[lane] = rf_get_int(body, 0, 1) ? rf_get_region(body) : (rf_region_name){0};
}

refit_status rf_origin_hear(rf_origin *origin, rf_message *message, refit_error *error)
{
    if (message->type != origin->awaited)
        return rf_fail(error, REFIT_PEER,
                       "a sender sent a message that is malformed or out of turn");
    origin->awaited = 0;
    if (message->type == RF_MSG_RING)
        take_rings(origin, &message->body);
    if (message->type == RF_MSG_LAYOUT)
        RF_TRY(take_layout(origin, &message->body, error));
    if (message->type == RF_MSG_DIGESTS)
        RF_TRY(take_digests(origin, &message->body, error));
    return rf_reader_done(&message->body) ? REFIT_OK : rf_fail_malformed(error, "reply");
}

refit_status rf_origin_hear_stream(rf_origin *origin, rf_message *message, refit_error *error)
{
    if (origin->stream_ended || origin->buckets.count > (size_t)RF_LANES * RF_RING_SLOTS)
        return rf_fail_malformed(error, "stream");
    if (message->type == RF_MSG_LAST) {
        origin->stream_ended = true;
        origin->contents = rf_get_u64(&message->body);
        return rf_reader_done(&message->body) ? REFIT_OK : rf_fail_malformed(error, "stream");
    }
    rf_writer fields = {0};
    rf_put_rest(&fields, &message->body);
    if (!fields.failed && RF_APPEND(&origin->buckets, fields))
        return REFIT_OK;
    rf_writer_free(&fields);
    return rf_fail_memory(error, "a stream");
}

rf_writer rf_origin_take_bucket(rf_origin *origin)
{
    rf_writer *buckets = origin->buckets.items, oldest = buckets[0];
    memmove(buckets, buckets + 1, --origin->buckets.count * sizeof *buckets);
    return oldest;
}

void rf_origin_forget_stream(rf_origin *origin)
{
    RF_EACH (bucket, &origin->buckets)
        rf_writer_free(bucket);
    origin->buckets.count = 0;
    origin->stream_ended = false;
}

const rf_mapping *rf_origin_find_region(const rf_origin *origin, const rf_piece *piece)
{
    rf_region_name name = origin->layout.regions.items[piece->region];
    RF_EACH (import, &origin->imports) {
        const rf_mapping *mapping = &import->mapping;
        if (mapping->id == name.id && mapping->bytes == name.bytes &&
            mapping->memory->processor == piece->processor)
            return mapping;
    }
    return NULL;
}

static bool is_stale(const rf_origin *origin, const rf_import *import)
{
    RF_EACH (region, &origin->layout.regions)
        if (region->id == import->mapping.id)
            return false;
    return true;
}

static bool is_recalled(const rf_origin *origin, const rf_import *import)
{
    (void)origin;
    return rf_is_stirred(import->leash);
}

static bool drop_imports(rf_origin *origin, bool (*unwanted)(const rf_origin *, const rf_import *))
{
    size_t before = origin->imports.count;
    for (size_t index = before; index-- > 0;) {
        rf_import *import = &origin->imports.items[index];
        if (!unwanted(origin, import))
            continue;
        rf_mapping_release(&import->mapping);
        rf_private_close(&import->leash); /* last, since it tells the sender that we let go */
        RF_REMOVE(&origin->imports, index);
    }
    return origin->imports.count < before;
}

void rf_origin_drop_stale_regions(rf_origin *origin)
{
    drop_imports(origin, is_stale);
}

bool rf_origin_drop_recalled_regions(rf_origin *origin)
{
    return drop_imports(origin, is_recalled);
}

void rf_origin_forget(rf_origin *origin)
{
    forget_layout(origin);
    rf_origin_drop_stale_regions(origin);
    free(origin->imports.items);
    rf_origin_forget_stream(origin);
    free(origin->buckets.items);
    free(origin->digests.items);
    rf_mapping_release(&origin->lease);
    *origin = (rf_origin){.link = origin->link};
}
