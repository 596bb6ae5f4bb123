#include "origin.h"

#include <stdlib.h>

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

refit_status rf_origin_hear(rf_origin *origin, rf_message *message, refit_error *error)
{
    if (message->type != origin->awaited)
        return rf_fail(error, REFIT_PEER,
                       "a sender sent a message that is malformed or out of turn");
    origin->awaited = 0;
    if (message->type == RF_MSG_RING)
        origin->ring_name = rf_get_region(&message->body);
    if (message->type == RF_MSG_LAYOUT)
        RF_TRY(take_layout(origin, &message->body, error));
    if (message->type == RF_MSG_DIGESTS)
        RF_TRY(take_digests(origin, &message->body, error));
    return rf_reader_done(&message->body) ? REFIT_OK : rf_fail_malformed(error, "reply");
}

const rf_mapping *rf_origin_find_region(const rf_origin *origin, rf_region_name name)
{
    RF_EACH (mapping, &origin->regions)
        if (mapping->id == name.id && mapping->bytes == name.bytes)
            return mapping;
    return NULL;
}

static bool layout_has(const rf_layout *layout, const rf_mapping *mapping)
{
    RF_EACH (region, &layout->regions)
        if (region->id == mapping->id)
            return true;
    return false;
}

void rf_origin_drop_stale_regions(rf_origin *origin, const rf_memory *memory)
{
    for (size_t index = origin->regions.count; index-- > 0;) {
        if (!layout_has(&origin->layout, &origin->regions.items[index])) {
            memory->release(&origin->regions.items[index]);
            RF_REMOVE(&origin->regions, index);
        }
    }
}

void rf_origin_forget(rf_origin *origin, const rf_memory *memory)
{
    forget_layout(origin);
    rf_origin_drop_stale_regions(origin, memory);
    free(origin->regions.items);
    free(origin->digests.items);
    memory->release(&origin->lease);
    memory->release(&origin->ring);
    *origin = (rf_origin){.link = origin->link};
}
