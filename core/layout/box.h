/* Boxes: axis-aligned parts of a tensor. Boxes given to one call have the same `ndim`. */
#ifndef RF_BOX_H
#define RF_BOX_H

#include "base/arena.h"

#include <refit/types.h>

/* A box does not own its numbers. With no dimensions it holds one element. */
typedef struct rf_box {
    int ndim;
    int64_t *offset, *extent;
} rf_box;

static inline int64_t rf_box_end(const rf_box *box, int dim)
{
    return box->offset[dim] + box->extent[dim];
}

/* Gives `box` room for its numbers. False when out of memory. */
bool rf_box_allocate(rf_box *box, int ndim, rf_arena *arena);

int64_t rf_box_volume(const rf_box *box);

bool rf_box_is_whole(const rf_box *box, const int64_t *shape);

/* Fills in the strides of the box stored alone, in row-major order. */
void rf_dense_strides(const rf_box *box, int64_t *stride);

/* A total order, in which only equal boxes give 0. */
int rf_box_compare(const rf_box *a, const rf_box *b);

/* Whether they have an element in common. */
bool rf_box_meets(const rf_box *a, const rf_box *b);
bool rf_box_contains(const rf_box *outer, const rf_box *inner);

/* Fills an allocated box with the common part of two boxes that meet. */
void rf_box_intersect(const rf_box *a, const rf_box *b, rf_box *common);

/* Whether `parts`, which lie inside `whole` and may overlap, leave no gap. Reorders `parts`. */
bool rf_box_covered(const rf_box *whole, const rf_box **parts, size_t count);

/* Text for messages. The result lives until the end of the expression that asks for it. */
typedef struct rf_box_text {
    char text[44 * REFIT_MAX_DIMS];
} rf_box_text;

rf_box_text rf_box_format(const rf_box *box);                /* [0:64, 0:896] */
rf_box_text rf_shape_format(int ndim, const int64_t *shape); /* [128, 896] */

#endif
