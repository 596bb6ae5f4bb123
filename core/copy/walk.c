#include "copy/walk.h"

#define BATCH_BLOCKS 64
#define BAND_ROWS 256
#define LARGE_BAND_BYTES (UINT64_C(8) << 20)

/* The largest block that starts at the copy's element `first` and has at most `count` elements. */
static rf_block block_at(const rf_run *run, const rf_copy *copy, int64_t first, int64_t count)
{
    const rf_copy_dim *dims = run->table->dims.items + copy->first_dim;
    const rf_copy_dim *columns = &dims[copy->ndim - 1];
    uintptr_t to = copy->to + run->to_shift, from = copy->from + run->from_shift;
    int64_t index[REFIT_MAX_DIMS] = {0};
    for (int dim = (int)copy->ndim - 1; first > 0; first /= dims[dim--].extent) {
        index[dim] = first % dims[dim].extent;
        to += (uintptr_t)(index[dim] * dims[dim].to_stride);
        from += (uintptr_t)(index[dim] * dims[dim].from_stride);
    }

    rf_block block = {
        .to = {(char *)to, 0, columns->to_stride, copy->to_dtype},
        .from = {(char *)from, 0, columns->from_stride, copy->from_dtype},
        .rows = 1,
        .columns = RF_MIN(count, columns->extent - index[copy->ndim - 1]),
    };
    if (copy->ndim > 1 && block.columns == columns->extent) {
        const rf_copy_dim *rows = columns - 1;
        block.rows = RF_MIN(count / columns->extent, rows->extent - index[copy->ndim - 2]);
        block.to.pitch = rows->to_stride;
        block.from.pitch = rows->from_stride;
    }
    return block;
}

uint64_t rf_walk_cut(const rf_run *run, uint64_t position)
{
    if (position >= run->end)
        return run->end;
    const rf_copy *copy = rf_table_find(run->table, position);
    if (copy->ndim < 2)
        return position;
    const rf_copy_dim *rows = run->table->dims.items + copy->first_dim + copy->ndim - 2;
    const rf_copy_dim *columns = rows + 1;
    bool transposed =
        rows->from_stride < columns->from_stride || rows->to_stride < columns->to_stride;
    if (!transposed || rows->extent < RF_TABLE_ALIGN)
        return position;
    uint64_t row_bytes = (uint64_t)columns->extent * refit_dtype_size(copy->to_dtype);
    uint64_t band =
        row_bytes * (row_bytes * BAND_ROWS > LARGE_BAND_BYTES ? RF_TABLE_ALIGN : BAND_ROWS);
    return RF_MAX(position - (position - copy->position) % band, run->begin);
}

void rf_walk(const rf_run *run, rf_block_visitor *visit, void *context)
{
    rf_block batch[BATCH_BLOCKS];
    size_t count = 0;
    const rf_copy *last = run->table->copies.items + run->table->copies.count;
    for (const rf_copy *copy = rf_table_find(run->table, run->begin);
         copy < last && copy->position < run->end; copy++) {
        uint64_t size = refit_dtype_size(copy->to_dtype);
        int64_t first = (int64_t)((RF_MAX(run->begin, copy->position) - copy->position) / size);
        int64_t end = (int64_t)(RF_MIN(run->end - copy->position, copy->bytes) / size);
        while (first < end) {
            batch[count] = block_at(run, copy, first, end - first);
            first += batch[count].rows * batch[count].columns;
            if (++count == BATCH_BLOCKS) {
                visit(context, batch, count);
                count = 0;
            }
        }
    }
    visit(context, batch, count);
}
