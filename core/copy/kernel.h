/* The host's inner loops. kernel.c is compiled once for each instruction set. */
#ifndef RF_KERNEL_H
#define RF_KERNEL_H

#include <refit/types.h>

#define RF_LINE 64 /* bytes, of the cache */

/* Marks functions that are specialised by inlining them with constant types or sizes. */
#define RF_TEMPLATE static inline __attribute__((always_inline))

/* Rows of elements at any alignment. `pitch` is the bytes from one row to the next, and `step`
 * from one element to the next. */
typedef struct rf_plane {
    char *data;
    int64_t pitch, step;
    refit_dtype dtype;
} rf_plane;

static inline char *rf_element_at(const rf_plane *plane, int64_t row, int64_t column)
{
    return (char *)((uintptr_t)plane->data +
                    (uintptr_t)(row * plane->pitch + column * plane->step));
}

static inline bool rf_plane_is_dense(const rf_plane *plane)
{
    return plane->step == (int64_t)refit_dtype_size(plane->dtype);
}

static inline bool rf_plane_is_transposed(const rf_plane *plane, int64_t rows)
{
    return rows > 1 && plane->pitch < plane->step;
}

typedef struct rf_block {
    rf_plane to, from;
    int64_t rows, columns;
    bool stream; /* write past the cache; the caller must then call rf_stream_fence */
    bool hash;   /* write nothing: the destination's addresses number the places for a digest */
} rf_block;

/* The same elements, with rows for columns. */
static inline rf_block rf_flipped(rf_block block)
{
    rf_block flipped = block;
    flipped.to = (rf_plane){block.to.data, block.to.step, block.to.pitch, block.to.dtype};
    flipped.from = (rf_plane){block.from.data, block.from.step, block.from.pitch, block.from.dtype};
    flipped.rows = block.columns;
    flipped.columns = block.rows;
    return flipped;
}

/* Returns the sum of the hashes. */
typedef uint64_t rf_kernel(const rf_block *blocks, size_t count);

rf_kernel rf_kernel_portable;

#ifdef __x86_64__
#include <xmmintrin.h>

rf_kernel rf_kernel_avx2, rf_kernel_avx512;
#define rf_stream_fence() _mm_sfence()
#else
#define rf_stream_fence() ((void)0)
#endif

#endif
