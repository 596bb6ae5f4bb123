#include "copy/table.h"

#include "base/error.h"

#include <stdlib.h>

static uintptr_t address_of(rf_side side, const rf_box *box, uint64_t position)
{
    return side.piece ? side.address + rf_piece_offset_of(side.piece, box) : position;
}

static int64_t stride_of(rf_side side, int dim, int64_t dense_stride)
{
    int64_t elements = side.piece ? side.piece->stride[dim] : dense_stride;
    return elements * (int64_t)refit_dtype_size(side.dtype);
}

/* Lists the dimensions longer than 1, innermost first, and returns how many there are. */
static int list_dims(const rf_box *box, rf_side to, rf_side from, rf_copy_dim *dims)
{
    int count = 0;
    int64_t dense = 1;
    for (int dim = box->ndim - 1; dim >= 0; dense *= box->extent[dim--])
        if (box->extent[dim] > 1)
            dims[count++] = (rf_copy_dim){box->extent[dim], stride_of(to, dim, dense),
                                          stride_of(from, dim, dense)};
    if (count == 0)
        dims[count++] = (rf_copy_dim){1, (int64_t)refit_dtype_size(to.dtype),
                                      (int64_t)refit_dtype_size(from.dtype)};
    return count;
}

static int by_to_stride(const void *a, const void *b)
{
    return RF_ORDER(((const rf_copy_dim *)a)->to_stride, ((const rf_copy_dim *)b)->to_stride);
}

static int by_from_stride(const void *a, const void *b)
{
    return RF_ORDER(((const rf_copy_dim *)a)->from_stride, ((const rf_copy_dim *)b)->from_stride);
}

/* Puts the destination's order first, but for the source's innermost dimension, which comes second:
 * a kernel sees only those two. */
static void order_for_writing(rf_copy_dim *dims, int count)
{
    qsort(dims, (size_t)count, sizeof *dims, by_to_stride);
    for (int i = 2; i < count; i++) {
        rf_copy_dim second = dims[1];
        if (dims[i].from_stride < RF_MIN(dims[0].from_stride, second.from_stride)) {
            dims[1] = dims[i];
            dims[i] = second;
        }
    }
}

static void order_for_reading(rf_copy_dim *dims, int count)
{
    qsort(dims, (size_t)count, sizeof *dims, by_from_stride);
}

/* Joins neighbours that continue one another on both sides, and returns the new count. */
static int join_dims(rf_copy_dim *dims, int count)
{
    int last = 0;
    for (int i = 1; i < count; i++) {
        if (dims[i].to_stride == dims[last].to_stride * dims[last].extent &&
            dims[i].from_stride == dims[last].from_stride * dims[last].extent)
            dims[last].extent *= dims[i].extent;
        else
            dims[++last] = dims[i];
    }
    return last + 1;
}

static bool holds(rf_side side, const rf_box *box)
{
    return !side.piece || rf_box_contains(&side.piece->box, box);
}

static refit_status add_copy(rf_table *table, const rf_box *box, rf_side to, rf_side from,
                             void (*order)(rf_copy_dim *dims, int count), refit_error *error)
{
    if (!holds(to, box) || !holds(from, box))
        return rf_fail(error, REFIT_INVALID, "a copy of %s leaves its piece",
                       rf_box_format(box).text);
    rf_copy_dim dims[REFIT_MAX_DIMS];
    int count = list_dims(box, to, from, dims);
    if (order)
        order(dims, count);
    count = join_dims(dims, count);

    rf_copy copy = {
        .position = table->end,
        .bytes = (uint64_t)rf_box_volume(box) * refit_dtype_size(to.dtype),
        .bytes_before = table->bytes,
        .to = address_of(to, box, table->end),
        .from = address_of(from, box, table->end),
        .first_dim = (uint32_t)table->dims.count,
        .ndim = (uint32_t)count,
        .to_dtype = to.dtype,
        .from_dtype = from.dtype,
    };
    if (table->end + copy.bytes > RF_TABLE_MAX_BYTES)
        return rf_fail(error, REFIT_INVALID, "an update of more than 2^60 bytes");
    while (count-- > 0)
        if (!RF_APPEND(&table->dims, dims[count]))
            return rf_fail_memory(error, "a copy table");
    if (!RF_APPEND(&table->copies, copy))
        return rf_fail_memory(error, "a copy table");
    table->end += rf_round_up(copy.bytes, RF_TABLE_ALIGN);
    table->bytes += copy.bytes;
    return REFIT_OK;
}

refit_status rf_table_add(rf_table *table, const rf_box *box, rf_side to, rf_side from,
                          refit_error *error)
{
    bool has_stream = !to.piece || !from.piece; /* whose order both its ends must agree on */
    return add_copy(table, box, to, from, has_stream ? NULL : order_for_writing, error);
}

refit_status rf_table_for_digest(rf_table *table, const rf_piece *piece, const rf_box *box,
                                 refit_dtype dtype, refit_error *error)
{
    int64_t origin[REFIT_MAX_DIMS] = {0}, stride[REFIT_MAX_DIMS];
    rf_piece whole = {.dtype = dtype, .box = {box->ndim, origin, piece->shape}, .stride = stride};
    rf_dense_strides(&whole.box, stride);
    return add_copy(table, box, rf_piece_side(&whole, 0), rf_local_side(piece), order_for_reading,
                    error);
}

const rf_copy *rf_table_find(const rf_table *table, uint64_t position)
{
    size_t low = 0, high = table->copies.count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (table->copies.items[middle].position <= position)
            low = middle;
        else
            high = middle;
    }
    return &table->copies.items[low];
}

uint64_t rf_table_bytes_before(const rf_table *table, uint64_t position)
{
    const rf_copy *copy = rf_table_find(table, position);
    return copy->bytes_before + RF_MIN(position - copy->position, copy->bytes);
}

void rf_table_free(rf_table *table)
{
    if (table->loaded)
        table->unload(table->loaded);
    free(table->copies.items);
    free(table->dims.items);
    *table = (rf_table){0};
}
