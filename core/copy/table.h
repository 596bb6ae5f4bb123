/* Copy tables: strided, casting copies in two flat arrays, for an executor to run.
 *
 * A table numbers the bytes that it writes, copy after copy, each in row-major order. Any range of
 * these positions can be run alone. That is how it is cut into tiles for threads and into buckets
 * for a ring, whatever the sizes of its tensors. All zeros is the empty table. */
#ifndef RF_TABLE_H
#define RF_TABLE_H

#include "layout/layout.h"

/* Copies start, and ranges start and end, on multiples of this, so no range splits an element. */
#define RF_TABLE_ALIGN 64
#define RF_TABLE_MAX_BYTES (INT64_C(1) << 60)

typedef struct rf_copy_dim {
    int64_t extent;
    int64_t to_stride, from_stride; /* in bytes */
} rf_copy_dim;

typedef struct rf_copy {
    uint64_t position, bytes;
    uint64_t bytes_before; /* of the earlier copies */
    uintptr_t to, from;
    uint32_t first_dim, ndim; /* among the table's dims, outermost first; at least one */
    refit_dtype to_dtype, from_dtype;
} rf_copy;

typedef struct rf_table {
    RF_ARRAY(rf_copy) copies;
    RF_ARRAY(rf_copy_dim) dims;
    uint64_t end;   /* one past the last position */
    uint64_t bytes; /* `end`, less the gaps that align the copies */

    /* An executor's own form of the finished table, which is freed with it. */
    void *loaded;
    void (*unload)(void *loaded);
} rf_table;

/* One side of a copy: a piece and the address of its first element, or else the stream, in which
 * each byte's address is its position. Tables that pack and unpack the same boxes in the same
 * order have the same stream. */
typedef struct rf_side {
    const rf_piece *piece; /* NULL for the stream */
    uintptr_t address;
    refit_dtype dtype;
} rf_side;

static inline rf_side rf_piece_side(const rf_piece *piece, uintptr_t address)
{
    return (rf_side){piece, address, piece->dtype};
}

/* One of this process's own pieces. */
static inline rf_side rf_local_side(const rf_piece *piece)
{
    return rf_piece_side(piece, piece->address + piece->detour);
}

static inline rf_side rf_stream_side(refit_dtype dtype)
{
    return (rf_side){NULL, 0, dtype};
}

/* Appends the copy of a box that is not empty, after checking that it is inside both pieces. */
refit_status rf_table_add(rf_table *table, const rf_box *box, rf_side to, rf_side from,
                          refit_error *error);

/* Fills an empty table with the one copy that a digest walks. Its destination is the whole tensor,
 * dense and in `dtype` at address 0, so that each element's address numbers its place. */
refit_status rf_table_for_digest(rf_table *table, const rf_piece *piece, const rf_box *box,
                                 refit_dtype dtype, refit_error *error);

/* The last copy that starts at or before `position`. The table must not be empty. */
const rf_copy *rf_table_find(const rf_table *table, uint64_t position);

/* How many bytes are written before `position`. */
uint64_t rf_table_bytes_before(const rf_table *table, uint64_t position);

void rf_table_free(rf_table *table);

#endif
