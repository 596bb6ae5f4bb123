#include "layout/overlap.h"

#include "base/error.h"

#include <stdlib.h>

/* Bounds the search to about a second: roughly ten thousand views interleaved in one buffer. */
#define MAX_SEARCH_STEPS 100000000

/* A sum of `stride` times any whole number up to `most`, for each term. Largest stride first. */
typedef struct sum {
    int count;
    struct term {
        int64_t stride, most;
    } terms[2 * REFIT_MAX_DIMS];
} sum;

/* The range of addresses that a piece lies in. */
typedef struct footprint {
    const rf_piece *piece;
    uintptr_t begin, end;
} footprint;

static void add_term(sum *total, struct term term)
{
    int at = 0;
    while (at < total->count && total->terms[at].stride > term.stride)
        at++;
    for (int i = total->count++; i > at; i--)
        total->terms[i] = total->terms[i - 1];
    total->terms[at] = term;
}

/* Adds the byte offsets at which the piece's elements start. */
static void add_piece(sum *total, const rf_piece *piece)
{
    int64_t size = (int64_t)refit_dtype_size(piece->dtype);
    for (int dim = 0; dim < piece->box.ndim; dim++)
        if (piece->box.extent[dim] > 1)
            add_term(total, (struct term){piece->stride[dim] * size, piece->box.extent[dim] - 1});
}

static void merge_equal_strides(sum *total)
{
    int kept = 0;
    for (int i = 0; i < total->count; i++) {
        if (kept > 0 && total->terms[kept - 1].stride == total->terms[i].stride)
            total->terms[kept - 1].most += total->terms[i].most;
        else
            total->terms[kept++] = total->terms[i];
    }
    total->count = kept;
}

static bool overlaps_itself(const rf_piece *piece)
{
    sum starts = {0};
    add_piece(&starts, piece);
    int64_t inner_span = (int64_t)refit_dtype_size(piece->dtype);
    for (int i = starts.count - 1; i >= 0; i--) {
        if (starts.terms[i].stride < inner_span)
            return true;
        inner_span += starts.terms[i].stride * starts.terms[i].most;
    }
    return false;
}

/* Whether the terms from `first` on, plus a slack, can make `target`. Together they make at most
 * `reach`. Gives up, with true, when `steps` runs out. */
static bool can_make(const sum *total, int first, int64_t target, int64_t reach, int64_t *steps)
{
    if (--*steps < 0 || first == total->count)
        return true;
    struct term term = total->terms[first];
    int64_t rest = reach - term.stride * term.most;
    for (int64_t times = RF_MIN(term.most, target / term.stride);
         times >= 0 && target - times * term.stride <= rest; times--)
        if (can_make(total, first + 1, target - times * term.stride, rest, steps))
            return true;
    return false;
}

/* A shared byte lies some way into `a` from its start, and some way into `b` from its end. Those
 * two distances add up to a known one. The footprints' ranges must meet. */
static bool share_a_byte(const footprint *a, const footprint *b, int64_t *steps)
{
    sum total = {0};
    add_piece(&total, a->piece);
    add_piece(&total, b->piece);
    merge_equal_strides(&total);
    int64_t reach = (int64_t)((a->end - a->begin - 1) + (b->end - b->begin - 1));
    return can_make(&total, 0, (int64_t)(b->end - 1 - a->begin), reach, steps);
}

static refit_status refuse(const rf_piece *a, const rf_piece *b, bool gave_up, refit_error *error)
{
    if (gave_up)
        return rf_fail(error, REFIT_INVALID,
                       "too many pieces interleave in the memory of '%s' to check them for overlap",
                       a->name);
    return rf_fail(error, REFIT_INVALID,
                   "'%s' %s and '%s' %s overlap in memory without being the same view, so they "
                   "cannot both be written; skip one of them",
                   a->name, rf_box_format(&a->box).text, b->name, rf_box_format(&b->box).text);
}

static int by_begin(const void *a, const void *b)
{
    return RF_ORDER(((const footprint *)a)->begin, ((const footprint *)b)->begin);
}

static refit_status check_pairs(footprint *prints, size_t count, refit_error *error)
{
    qsort(prints, count, sizeof *prints, by_begin);
    int64_t steps = MAX_SEARCH_STEPS;
    for (size_t i = 0; i < count; i++)
        for (size_t j = i + 1; j < count && prints[j].begin < prints[i].end; j++)
            if (share_a_byte(&prints[i], &prints[j], &steps))
                return refuse(prints[i].piece, prints[j].piece, steps < 0, error);
    return REFIT_OK;
}

refit_status rf_layout_check_writable(const rf_layout *layout, refit_error *error)
{
    RF_EACH (piece, &layout->pieces)
        if (rf_piece_span(piece) > 0 && overlaps_itself(piece))
            return rf_fail(error, REFIT_INVALID,
                           "'%s' cannot be written: with strides %s its elements share memory",
                           piece->name, rf_shape_format(piece->box.ndim, piece->stride).text);

    footprint *prints = calloc(layout->pieces.count + 1, sizeof *prints);
    if (!prints)
        return rf_fail_memory(error, "a layout");
    size_t count = 0;
    RF_EACH (piece, &layout->pieces) {
        uint64_t span = rf_piece_span(piece);
        if (rf_piece_has_memory(piece) && piece == &layout->pieces.items[piece->tie])
            prints[count++] = (footprint){piece, piece->address, piece->address + span};
    }
    refit_status status = check_pairs(prints, count, error);
    free(prints);
    return status;
}
