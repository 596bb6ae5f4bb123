/* Moving elements of one type between strided memory and a dense tile. Part of the kernel. */
#ifndef RF_REARRANGE_H
#define RF_REARRANGE_H

#include "copy/kernel.h"

#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>

RF_TEMPLATE __m128i rf_zip(__m128i a, __m128i b, bool high, int64_t size)
{
    if (size == 1)
        return high ? _mm_unpackhi_epi8(a, b) : _mm_unpacklo_epi8(a, b);
    if (size == 2)
        return high ? _mm_unpackhi_epi16(a, b) : _mm_unpacklo_epi16(a, b);
    if (size == 4)
        return high ? _mm_unpackhi_epi32(a, b) : _mm_unpacklo_epi32(a, b);
    return high ? _mm_unpackhi_epi64(a, b) : _mm_unpacklo_epi64(a, b);
}

/* Transposes a square whose side is one vector. Zipping each row of the top half with its twin in
 * the bottom half, as many times as the side has factors of two, does that. */
RF_TEMPLATE void rf_transpose_square(char *to, int64_t to_pitch, const char *from,
                                     int64_t from_pitch, int64_t size)
{
    const int64_t side = 16 / size;
    __m128i rows[16], zipped[16];
#pragma GCC unroll 16
    for (int64_t i = 0; i < side; i++)
        rows[i] = _mm_loadu_si128((const void *)(from + i * from_pitch));
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctzll((uint64_t)side); round++) {
#pragma GCC unroll 16
        for (int64_t i = 0; i < side; i++)
            zipped[i] = rf_zip(rows[i / 2], rows[(i + side) / 2], i % 2, size);
#pragma GCC unroll 16
        for (int64_t i = 0; i < side; i++)
            rows[i] = zipped[i];
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < side; i++)
        _mm_storeu_si128((void *)(to + i * to_pitch), rows[i]);
}

/* Moves as many whole squares as fit, and returns their side, or 0 if the planes do not allow it.
 */
RF_TEMPLATE int64_t rf_move_squares(rf_plane to, rf_plane from, int64_t rows, int64_t columns,
                                    int64_t size)
{
    const int64_t side = 16 / size;
    bool reads_columns = to.step == size && from.pitch == size;
    if (!reads_columns && !(to.pitch == size && from.step == size))
        return 0;
    for (int64_t row = 0; row + side <= rows; row += side)
        for (int64_t column = 0; column + side <= columns; column += side)
            rf_transpose_square(to.data + row * to.pitch + column * to.step,
                                reads_columns ? to.pitch : to.step,
                                from.data + row * from.pitch + column * from.step,
                                reads_columns ? from.step : from.pitch, size);
    return side;
}
#else
#define rf_move_squares(...) 0
#endif

RF_TEMPLATE void rf_move_elements(rf_plane to, rf_plane from, int64_t rows, int64_t columns,
                                  int64_t size)
{
    int64_t side = rf_move_squares(to, from, rows, columns, size);
    int64_t moved_rows = side ? rows - rows % side : 0;
    int64_t moved_columns = side ? columns - columns % side : 0;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = row < moved_rows ? moved_columns : 0; column < columns; column++)
            memcpy(to.data + row * to.pitch + column * to.step,
                   from.data + row * from.pitch + column * from.step, (size_t)size);
}

static inline rf_plane rf_transposed(rf_plane plane)
{
    return (rf_plane){plane.data, plane.step, plane.pitch, plane.dtype};
}

/* It goes through the strided side in that side's own order. */
static inline void rf_rearrange(rf_plane to, rf_plane from, int64_t rows, int64_t columns)
{
    if (rf_plane_is_transposed(&to, rows) || rf_plane_is_transposed(&from, rows)) {
        int64_t old_rows = rows;
        rows = columns;
        columns = old_rows;
        to = rf_transposed(to);
        from = rf_transposed(from);
    }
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
