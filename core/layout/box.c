#include "layout/box.h"

#include "base/array.h"
#include "base/error.h"

#include <inttypes.h>
#include <stdlib.h>

bool rf_box_allocate(rf_box *box, int ndim, rf_arena *arena)
{
    int64_t *numbers = rf_arena_allocate(arena, 2 * (size_t)ndim * sizeof *numbers);
    if (numbers)
        *box = (rf_box){ndim, numbers, numbers + ndim};
    return numbers != NULL;
}

int64_t rf_box_volume(const rf_box *box)
{
    int64_t volume = 1;
    for (int dim = 0; dim < box->ndim; dim++)
        volume *= box->extent[dim];
    return volume;
}

bool rf_box_is_whole(const rf_box *box, const int64_t *shape)
{
    for (int dim = 0; dim < box->ndim; dim++)
        if (box->extent[dim] != shape[dim])
            return false;
    return true;
}

void rf_dense_strides(const rf_box *box, int64_t *stride)
{
    int64_t dense = 1;
    for (int dim = box->ndim - 1; dim >= 0; dense *= box->extent[dim--])
        stride[dim] = dense;
}

int rf_box_compare(const rf_box *a, const rf_box *b)
{
    for (int dim = 0; dim < a->ndim; dim++) {
        if (a->offset[dim] != b->offset[dim])
            return RF_ORDER(a->offset[dim], b->offset[dim]);
        if (a->extent[dim] != b->extent[dim])
            return RF_ORDER(a->extent[dim], b->extent[dim]);
    }
    return 0;
}

bool rf_box_meets(const rf_box *a, const rf_box *b)
{
    for (int dim = 0; dim < a->ndim; dim++)
        if (RF_MAX(a->offset[dim], b->offset[dim]) >=
            RF_MIN(rf_box_end(a, dim), rf_box_end(b, dim)))
            return false;
    return true;
}

bool rf_box_contains(const rf_box *outer, const rf_box *inner)
{
    for (int dim = 0; dim < outer->ndim; dim++)
        if (inner->offset[dim] < outer->offset[dim] ||
            rf_box_end(inner, dim) > rf_box_end(outer, dim))
            return false;
    return true;
}

void rf_box_intersect(const rf_box *a, const rf_box *b, rf_box *common)
{
    for (int dim = 0; dim < a->ndim; dim++) {
        common->offset[dim] = RF_MAX(a->offset[dim], b->offset[dim]);
        common->extent[dim] = RF_MIN(rf_box_end(a, dim), rf_box_end(b, dim)) - common->offset[dim];
    }
}

static int by_start(const void *a, const void *b, void *dim)
{
    const rf_box *const *left = a, *const *right = b;
    return RF_ORDER((*left)->offset[*(int *)dim], (*right)->offset[*(int *)dim]);
}

/* Sweeps along `dim`. The parts that span each slab must cover it in the remaining dimensions. */
static bool covered_from(int dim, const rf_box *whole, const rf_box **parts, size_t count)
{
    if (count == 0 || dim == whole->ndim)
        return count > 0;
    qsort_r(parts, count, sizeof(const rf_box *), by_start, &dim);

    size_t passed = 0, reached = 0; /* parts[passed..reached) span the slab that starts `at` */
    for (int64_t at = whole->offset[dim]; at < rf_box_end(whole, dim);) {
        while (reached < count && parts[reached]->offset[dim] <= at)
            reached++;
        int64_t slab_end = rf_box_end(whole, dim);
        for (size_t i = passed; i < reached; i++) {
            const rf_box *part = parts[i];
            if (rf_box_end(part, dim) > at) {
                slab_end = RF_MIN(slab_end, rf_box_end(part, dim));
            } else {
                parts[i] = parts[passed];
                parts[passed++] = part;
            }
        }
        if (!covered_from(dim + 1, whole, parts + passed, reached - passed))
            return false;
        at = slab_end;
    }
    return true;
}

bool rf_box_covered(const rf_box *whole, const rf_box **parts, size_t count)
{
    return rf_box_volume(whole) == 0 || covered_from(0, whole, parts, count);
}

rf_box_text rf_box_format(const rf_box *box)
{
    rf_box_text out = {"["};
    for (int dim = 0; dim < box->ndim; dim++)
        rf_append(out.text, sizeof out.text, "%s%" PRId64 ":%" PRId64, dim ? ", " : "",
                  box->offset[dim], rf_box_end(box, dim));
    rf_append(out.text, sizeof out.text, "]");
    return out;
}

rf_box_text rf_shape_format(int ndim, const int64_t *shape)
{
    rf_box_text out = {"["};
    for (int dim = 0; dim < ndim; dim++)
        rf_append(out.text, sizeof out.text, "%s%" PRId64, dim ? ", " : "", shape[dim]);
    rf_append(out.text, sizeof out.text, "]");
    return out;
}
