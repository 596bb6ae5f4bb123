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
} rf_block;

typedef void rf_kernel(const rf_block *blocks, size_t count);

rf_kernel rf_kernel_portable;

#ifdef __x86_64__
#include <xmmintrin.h>

rf_kernel rf_kernel_avx2, rf_kernel_avx512;
#define rf_stream_fence() _mm_sfence()
#else
#define rf_stream_fence() ((void)0)
#endif

#endif
