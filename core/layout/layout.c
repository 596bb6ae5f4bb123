#include "layout/layout.h"

#include "base/error.h"
#include "layout/dtype.h"

#include <refit/plugin.h>
#include <stdlib.h>
#include <string.h>

static refit_status check_name(const refit_piece *piece, size_t index, refit_error *error)
{
    if (!piece->name || !piece->name[0])
        return rf_fail(error, REFIT_INVALID, "piece %zu has no name", index);
    if (strlen(piece->name) > REFIT_MAX_NAME_BYTES)
        return rf_fail(error, REFIT_INVALID, "the name '%.60s...' is longer than %d bytes",
                       piece->name, REFIT_MAX_NAME_BYTES);
    return REFIT_OK;
}

static bool box_fits(const refit_piece *piece)
{
    for (int dim = 0; dim < piece->ndim; dim++)
        if (piece->offset[dim] < 0 || piece->extent[dim] < 0 ||
            piece->extent[dim] > piece->shape[dim] ||
            piece->offset[dim] > piece->shape[dim] - piece->extent[dim])
            return false;
    return true;
}

/* Once this holds, no arithmetic on the piece can overflow. Doubles cannot wrap on the way. */
static bool size_fits(const refit_piece *piece)
{
    double size = (double)refit_dtype_size(piece->dtype), whole = size, span = size;
    for (int dim = 0; dim < piece->ndim; dim++) {
        whole *= (double)RF_MAX(piece->shape[dim], 1);
        span += size * (double)piece->stride[dim] * (double)RF_MAX(piece->extent[dim] - 1, 0);
    }
    return RF_MAX(whole, span) <= (double)REFIT_MAX_TENSOR_BYTES;
}

static refit_status check_piece(const refit_piece *piece, refit_error *error)
{
    const char *name = piece->name;
    if (!rf_dtype_name(piece->dtype))
        return rf_fail(error, REFIT_INVALID,
                       "'%s' has the type %#x, which is no float, fp8, integer or bool", name,
                       (unsigned)piece->dtype);
    if ((unsigned)piece->memory > REFIT_LAST_CUDA)
        return rf_fail(error, REFIT_INVALID, "'%s' is neither on the host nor on a GPU", name);
    if (piece->ndim < 0 || piece->ndim > REFIT_MAX_DIMS)
        return rf_fail(error, REFIT_INVALID, "'%s' has %d dimensions; the limit is %d", name,
                       piece->ndim, REFIT_MAX_DIMS);
    if (!box_fits(piece))
        return rf_fail(error, REFIT_INVALID,
                       "'%s': a piece of size %s at offset %s does not fit in the shape %s", name,
                       rf_shape_format(piece->ndim, piece->extent).text,
                       rf_shape_format(piece->ndim, piece->offset).text,
                       rf_shape_format(piece->ndim, piece->shape).text);
    for (int dim = 0; dim < piece->ndim; dim++)
        if (piece->stride[dim] < 0)
            return rf_fail(error, REFIT_INVALID, "'%s' has a negative stride", name);
    if (!size_fits(piece))
        return rf_fail(error, REFIT_INVALID, "'%s' spans more than 2^48 bytes", name);
    return REFIT_OK;
}

static refit_status note_gpu(rf_layout *layout, const refit_piece *piece, refit_error *error)
{
    if (layout->gpu != REFIT_HOST && layout->gpu != piece->memory)
        return rf_fail(error, REFIT_INVALID,
                       "'%s' is on GPU %d, and earlier pieces are on GPU %d; give each GPU a rank "
                       "of its own",
                       piece->name, piece->memory - REFIT_CUDA, layout->gpu - REFIT_CUDA);
    layout->gpu = piece->memory;
    return REFIT_OK;
}

refit_status rf_layout_append(rf_layout *layout, const refit_piece *piece, refit_error *error)
{
    RF_TRY(check_piece(piece, error));
    if (piece->memory != REFIT_HOST)
        RF_TRY(note_gpu(layout, piece, error));
    size_t ndim = (size_t)piece->ndim;
    rf_piece copy = {
        .name = rf_arena_text(&layout->arena, piece->name, strlen(piece->name)),
        .dtype = piece->dtype,
        .shape = rf_arena_allocate(&layout->arena, 2 * ndim * sizeof(int64_t)),
        .processor = piece->memory == REFIT_HOST ? RF_CPU : RF_GPU,
        .delivered = piece->data == REFIT_DELIVERED,
        .address = piece->data == REFIT_DELIVERED ? 0 : (uintptr_t)piece->data,
        .tie = (uint32_t)layout->pieces.count,
        .region = RF_NO_REGION,
    };
    if (!copy.name || !copy.shape || !rf_box_allocate(&copy.box, piece->ndim, &layout->arena))
        return rf_fail_memory(error, "a layout");
    copy.stride = copy.shape + ndim;
    for (size_t dim = 0; dim < ndim; dim++) {
        copy.shape[dim] = piece->shape[dim];
        copy.stride[dim] = piece->extent[dim] > 1 ? piece->stride[dim] : 0;
        copy.box.offset[dim] = piece->offset[dim];
        copy.box.extent[dim] = piece->extent[dim];
    }
    return RF_APPEND(&layout->pieces, copy) ? REFIT_OK : rf_fail_memory(error, "a layout");
}

/* Orders pieces by everything except their names. */
static int compare_views(const rf_piece *a, const rf_piece *b)
{
    if (a->address != b->address)
        return RF_ORDER(a->address, b->address);
    if (a->dtype != b->dtype)
        return RF_ORDER(a->dtype, b->dtype);
    if (a->box.ndim != b->box.ndim)
        return RF_ORDER(a->box.ndim, b->box.ndim);
    size_t bytes = (size_t)a->box.ndim * sizeof(int64_t);
    int order = memcmp(a->shape, b->shape, bytes);
    if (order == 0)
        order = memcmp(a->stride, b->stride, bytes);
    return order ? order : rf_box_compare(&a->box, &b->box);
}

static int by_view_then_position(const void *a, const void *b)
{
    const rf_piece *left = *(rf_piece *const *)a, *right = *(rf_piece *const *)b;
    int order = compare_views(left, right);
    return order ? order : RF_ORDER(left, right);
}

static refit_status find_ties(rf_layout *layout, refit_error *error)
{
    rf_piece **sorted = calloc(layout->pieces.count + 1, sizeof(rf_piece *));
    if (!sorted)
        return rf_fail_memory(error, "a layout");
    size_t count = 0;
    RF_EACH (piece, &layout->pieces)
        if (rf_piece_has_memory(piece))
            sorted[count++] = piece;
    qsort(sorted, count, sizeof(rf_piece *), by_view_then_position);
    for (size_t i = 1; i < count; i++)
        if (compare_views(sorted[i - 1], sorted[i]) == 0)
            sorted[i]->tie = sorted[i - 1]->tie;
    free(sorted);
    return REFIT_OK;
}

static refit_status take_rest(rf_layout *layout, refit_memory memory, size_t index,
                              refit_error *error)
{
    refit_piece scalar = {.name = "the rest", .memory = memory, .dtype = REFIT_U8};
    RF_TRY(check_piece(&scalar, error));
    layout->takes_rest = true;
    layout->rest_processor = memory == REFIT_HOST ? RF_CPU : RF_GPU;
    layout->rest_index = (uint32_t)index;
    return memory == REFIT_HOST ? REFIT_OK : note_gpu(layout, &scalar, error);
}

static refit_status add_described(rf_layout *layout, const refit_piece *piece, size_t index,
                                  const rf_skip *skip, refit_error *error)
{
    if (piece->data == REFIT_DELIVERED_REST)
        return take_rest(layout, piece->memory, index, error);
    RF_TRY(check_name(piece, index, error));
    if (rf_skip_matches(skip, piece->name))
        return REFIT_OK;
    RF_TRY(rf_layout_append(layout, piece, error));
    rf_piece *added = &layout->pieces.items[layout->pieces.count - 1];
    added->index = (uint32_t)index;
    if (!piece->data && rf_piece_span(added) > 0)
        return rf_fail(error, REFIT_INVALID, "'%s' has no memory", piece->name);
    return REFIT_OK;
}

static refit_status check_list(refit_pieces pieces, refit_error *error)
{
    if (pieces.count > REFIT_MAX_PIECES)
        return rf_fail(error, REFIT_INVALID, "%zu pieces on one rank; the limit is %d",
                       pieces.count, REFIT_MAX_PIECES);
    if (pieces.count > 0 && !pieces.items)
        return rf_fail(error, REFIT_INVALID, "the list of %zu pieces is NULL", pieces.count);
    return REFIT_OK;
}

refit_status rf_layout_outline(rf_layout *layout, refit_pieces pieces, refit_error *error)
{
    RF_TRY(check_list(pieces, error));
    for (size_t index = 0; index < pieces.count; index++) {
        RF_TRY(check_name(&pieces.items[index], index, error));
        RF_TRY(rf_layout_append(layout, &pieces.items[index], error));
    }
    return REFIT_OK;
}

static refit_status fill(rf_layout *layout, refit_pieces pieces, const rf_skip *skip,
                         refit_error *error)
{
    RF_TRY(check_list(pieces, error));
    for (size_t index = 0; index < pieces.count; index++)
        RF_TRY(add_described(layout, &pieces.items[index], index, skip, error));
    return find_ties(layout, error);
}

refit_status rf_layout_describe(rf_layout *layout, refit_pieces pieces, const rf_skip *skip,
                                refit_error *error)
{
    rf_layout_free(layout);
    refit_status status = fill(layout, pieces, skip, error);
    if (status != REFIT_OK)
        rf_layout_free(layout);
    return status;
}

void rf_layout_free(rf_layout *layout)
{
    free(layout->pieces.items);
    free(layout->regions.items);
    rf_arena_free(&layout->arena);
    *layout = (rf_layout){0};
}

uint64_t rf_piece_span_of(const rf_piece *piece, const rf_box *box)
{
    int64_t elements = 1;
    for (int dim = 0; dim < box->ndim; dim++) {
        if (box->extent[dim] == 0)
            return 0;
        elements += (box->extent[dim] - 1) * piece->stride[dim];
    }
    return (uint64_t)elements * refit_dtype_size(piece->dtype);
}

uint64_t rf_piece_offset_of(const rf_piece *piece, const rf_box *box)
{
    int64_t elements = 0;
    for (int dim = 0; dim < box->ndim; dim++)
        elements += (box->offset[dim] - piece->box.offset[dim]) * piece->stride[dim];
    return (uint64_t)elements * refit_dtype_size(piece->dtype);
}

bool rf_piece_same_shape(const rf_piece *a, const rf_piece *b)
{
    return a->box.ndim == b->box.ndim &&
           memcmp(a->shape, b->shape, (size_t)a->box.ndim * sizeof(int64_t)) == 0;
}
