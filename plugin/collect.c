#include "collect.h"

#include "base/fork.h"

#include <unistd.h>

refit_status rf_collect_descriptor(rf_session *session, rf_origin *origin, uint64_t region,
                                   uint64_t chunk, int *out, refit_error *error)
{
    rf_link *link = &origin->link;
    link->granted = (rf_packet){0};
    rf_lifeline_send(link->lifeline, (rf_packet){RF_PACKET_WANT, region, chunk}, -1);
    RF_AWAIT(session, link->granted.value == region && link->granted.count == chunk,
             "mapping a region", error);
    rf_node_progress(&session->node);
    if (link->granted_handle < 0)
        return rf_fail(error, REFIT_PEER,
                       "no descriptor came for a region of sender rank %td: it was freed, or one "
                       "side has too many open files",
                       origin - session->origins.items);
    *out = link->granted_handle;
    link->granted_handle = -1;
    return REFIT_OK;
}

static refit_status collect_range(rf_session *session, rf_origin *origin, const rf_mapping *mapping,
                                  uint64_t offset, uint64_t bytes, bool writable,
                                  refit_error *error)
{
    size_t last = rf_chunk_at(mapping, offset + bytes - 1);
    for (size_t chunk = rf_chunk_at(mapping, offset); chunk <= last; chunk++) {
        if (mapping->chunks[chunk].mapped)
            continue;
        int descriptor;
        RF_TRY(rf_collect_descriptor(session, origin, mapping->id, chunk, &descriptor, error));
        refit_status status = rf_mapping_import(mapping, chunk, descriptor, writable, error);
        close(descriptor);
        RF_TRY(status);
    }
    return REFIT_OK;
}

refit_status rf_collect_whole(rf_session *session, rf_origin *origin, rf_processor kind,
                              rf_region_name name, bool writable, rf_mapping *mapping,
                              refit_error *error)
{
    if (mapping->id != name.id || mapping->bytes != name.bytes) {
        rf_mapping_release(mapping);
        RF_TRY(rf_mapping_reserve(session->node.hardware.memories[kind], name, mapping, error));
    }
    return collect_range(session, origin, mapping, 0, name.bytes, writable, error);
}

static refit_status add_import(rf_session *session, rf_origin *origin, const rf_piece *piece,
                               refit_error *error)
{
    rf_region_name name = origin->layout.regions.items[piece->region];
    rf_import import = {0};
    RF_TRY(rf_collect_descriptor(session, origin, name.id, RF_LEASH, &import.leash, error));
    import.leash = rf_private_adopt(import.leash);
    refit_status status = rf_mapping_reserve(session->node.hardware.memories[piece->processor],
                                             name, &import.mapping, error);
    if (status == REFIT_OK && import.leash >= 0 && RF_APPEND(&origin->imports, import))
        return REFIT_OK;
    rf_mapping_release(&import.mapping);
    rf_private_close(&import.leash);
    return status == REFIT_OK ? rf_fail_memory(error, "a mapping") : status;
}

refit_status rf_collect_claim(rf_session *session, rf_origin *origin, const rf_claim *claim,
                              refit_error *error)
{
    const rf_piece *piece = &origin->layout.pieces.items[claim->source];
    if (!rf_origin_find_region(origin, piece))
        RF_TRY(add_import(session, origin, piece, error));
    return collect_range(session, origin, rf_origin_find_region(origin, piece),
                         piece->region_offset + rf_piece_offset_of(piece, &claim->box),
                         rf_piece_span_of(piece, &claim->box), false, error);
}
