/* A layout: one rank's pieces, checked and copied. All zeros is the empty layout. */
#ifndef RF_LAYOUT_H
#define RF_LAYOUT_H

#include "base/arena.h"
#include "base/array.h"
#include "layout/box.h"
#include "layout/skip.h"

#define RF_NO_REGION (-1)

/* What can reach a piece's memory. */
typedef enum rf_processor {
    RF_CPU,
    RF_GPU,
    RF_PROCESSORS
} rf_processor;

typedef struct rf_piece {
    const char *name;
    refit_dtype dtype;
    rf_processor processor;
    rf_box box;
    int64_t *shape;
    int64_t *stride;        /* in elements; 0 where the extent is 1 */
    uintptr_t address;      /* in the process that holds it; 0 in a peer's layout */
    uint32_t tie;           /* the first of the pieces that differ from this one only in name */
    int32_t region;         /* the one of the layout's regions that holds it, or RF_NO_REGION */
    uint64_t region_offset; /* in bytes */
    uintptr_t detour;       /* added to `address` to read it while its GPU region is offloaded */
    uint32_t index;         /* in the caller's description, which includes skipped pieces */
    bool delivered;         /* its address is 0, and it is written wherever a fetch says */
} rf_piece;

/* A region as peers know it. Its id is its generation: new memory always has a new id. */
typedef struct rf_region_name {
    uint64_t id, bytes;
} rf_region_name;

typedef struct rf_layout {
    RF_ARRAY(rf_piece) pieces;
    RF_ARRAY(rf_region_name) regions;
    refit_memory gpu; /* of the pieces that are on one, or else REFIT_HOST */
    /* From a REFIT_DELIVERED_REST in the description. */
    bool takes_rest;
    rf_processor rest_processor;
    uint32_t rest_index;
    rf_arena arena;
} rf_layout;

/* Replaces `layout` with the caller's pieces, less those that `skip` names, and finds the ties. */
refit_status rf_layout_describe(rf_layout *layout, refit_pieces pieces, const rf_skip *skip,
                                refit_error *error);

/* Fills an empty layout with pieces that have no memory. Free it even after a failure. */
refit_status rf_layout_outline(rf_layout *layout, refit_pieces pieces, refit_error *error);

/* Checks a piece's type and geometry, and appends it, untied and in no region. */
refit_status rf_layout_append(rf_layout *layout, const refit_piece *piece, refit_error *error);

void rf_layout_free(rf_layout *layout);

/* Bytes from the first element of a box inside a piece to the end of its last; 0 if it is empty. */
uint64_t rf_piece_span_of(const rf_piece *piece, const rf_box *box);

static inline uint64_t rf_piece_span(const rf_piece *piece)
{
    return rf_piece_span_of(piece, &piece->box);
}

/* Whether it has elements, and an address for them. */
static inline bool rf_piece_has_memory(const rf_piece *piece)
{
    return !piece->delivered && rf_piece_span(piece) > 0;
}

/* Bytes from a piece's first element to the first element of a box inside it. */
uint64_t rf_piece_offset_of(const rf_piece *piece, const rf_box *box);

bool rf_piece_same_shape(const rf_piece *a, const rf_piece *b);

static inline uint64_t rf_piece_bytes(const rf_piece *piece)
{
    return (uint64_t)rf_box_volume(&piece->box) * refit_dtype_size(piece->dtype);
}

#endif
