/* Moving elements of one type between strided memory and a dense tile. Part of the kernel. */
#ifndef RF_REARRANGE_H
#define RF_REARRANGE_H

#include "base/array.h"
#include "copy/kernel.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>

#if defined(__AVX512F__)
typedef __m512i rf_vector;
#define RF_UNPACK(half, bits) _mm512_unpack##half##_epi##bits
#elif defined(__AVX2__)
typedef __m256i rf_vector;
#define RF_UNPACK(half, bits) _mm256_unpack##half##_epi##bits
#else
typedef __m128i rf_vector;
#define RF_UNPACK(half, bits) _mm_unpack##half##_epi##bits
#endif

#define RF_LANE 16 /* bytes: no zip crosses from one lane of a vector to another */

RF_TEMPLATE rf_vector rf_zip(rf_vector a, rf_vector b, bool high, int64_t size)
{
    if (size == 1)
        return high ? RF_UNPACK(hi, 8)(a, b) : RF_UNPACK(lo, 8)(a, b);
    if (size == 2)
        return high ? RF_UNPACK(hi, 16)(a, b) : RF_UNPACK(lo, 16)(a, b);
    if (size == 4)
        return high ? RF_UNPACK(hi, 32)(a, b) : RF_UNPACK(lo, 32)(a, b);
    return high ? RF_UNPACK(hi, 64)(a, b) : RF_UNPACK(lo, 64)(a, b);
}

RF_TEMPLATE __m128i rf_lane_of(rf_vector vector, int lane)
{
#if defined(__AVX512F__)
    return lane == 0   ? _mm512_castsi512_si128(vector)
           : lane == 1 ? _mm512_extracti32x4_epi32(vector, 1)
           : lane == 2 ? _mm512_extracti32x4_epi32(vector, 2)
                       : _mm512_extracti32x4_epi32(vector, 3);
#elif defined(__AVX2__)
    return lane == 0 ? _mm256_castsi256_si128(vector) : _mm256_extracti128_si256(vector, 1);
#else
    (void)lane;
    return vector;
#endif
}

/* Transposes a strip that is a vector long and a lane wide. Each lane holds a square, and zipping
 * each of the first half of the vectors with its twin in the second half, as many times as the
 * square's side has factors of two, transposes them all. */
RF_TEMPLATE void rf_transpose_strip(char *to, int64_t to_pitch, const char *from, int64_t from_step,
                                    int64_t size)
{
    const int64_t side = RF_LANE / size;
    rf_vector runs[RF_LANE], zipped[RF_LANE];
#pragma GCC unroll 16
    for (int64_t i = 0; i < side; i++)
        memcpy(&runs[i], from + i * from_step, sizeof(rf_vector));
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctzll((uint64_t)side); round++) {
#pragma GCC unroll 16
        for (int64_t i = 0; i < side; i++)
            zipped[i] = rf_zip(runs[i / 2], runs[(i + side) / 2], i % 2, size);
#pragma GCC unroll 16
        for (int64_t i = 0; i < side; i++)
            runs[i] = zipped[i];
    }
#pragma GCC unroll 4
    for (int lane = 0; lane < (int)sizeof(rf_vector) / RF_LANE; lane++)
#pragma GCC unroll 16
        for (int64_t i = 0; i < side; i++)
            _mm_storeu_si128((void *)(to + (lane * side + i) * to_pitch),
                             rf_lane_of(runs[i], lane));
}

/* Moves dense columns to dense rows, in strips that overlap at the edges. False if the planes are
 * of another sort, or too small. */
RF_TEMPLATE bool rf_move_strips(rf_plane to, rf_plane from, int64_t rows, int64_t columns,
                                int64_t size)
{
    const int64_t length = (int64_t)sizeof(rf_vector) / size, width = RF_LANE / size;
    if (to.step != size || from.pitch != size || rows < length || columns < width)
        return false;
    for (int64_t next_column = 0; next_column < columns; next_column += width) {
        int64_t column = RF_MIN(next_column, columns - width);
        for (int64_t next_row = 0; next_row < rows; next_row += length) {
            int64_t row = RF_MIN(next_row, rows - length);
            rf_transpose_strip(to.data + row * to.pitch + column * size, to.pitch,
                               from.data + row * size + column * from.step, from.step, size);
        }
    }
    return true;
}
#else
#define rf_move_strips(...) false
#endif

RF_TEMPLATE void rf_move_elements(rf_plane to, rf_plane from, int64_t rows, int64_t columns,
                                  int64_t size)
{
    if (rf_move_strips(to, from, rows, columns, size))
        return;
    rf_block block = {.to = to, .from = from, .rows = rows, .columns = columns};
    if (rf_plane_is_transposed(&to, rows) || rf_plane_is_transposed(&from, rows))
        block = rf_flipped(block); /* to go through the strided side in its own order */
    for (int64_t row = 0; row < block.rows; row++)
        for (int64_t column = 0; column < block.columns; column++)
            memcpy(rf_element_at(&block.to, row, column), rf_element_at(&block.from, row, column),
                   (size_t)size);
}

static inline void rf_rearrange(rf_plane to, rf_plane from, int64_t rows, int64_t columns)
{
    size_t size = refit_dtype_size(to.dtype);
    if (size == 1)
        rf_move_elements(to, from, rows, columns, 1);
    else if (size == 2)
        rf_move_elements(to, from, rows, columns, 2);
    else if (size == 4)
        rf_move_elements(to, from, rows, columns, 4);
    else
        rf_move_elements(to, from, rows, columns, 8);
}

#endif
