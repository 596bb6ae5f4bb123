/* The build defines RF_KERNEL as this copy's name, and picks its instruction set. */
#include "copy/kernel.h"

#include "base/array.h"
#include "copy/cast.h"

#include <stdalign.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* Functions that are specialised by inlining them with constant types or sizes. */
#define TEMPLATE static inline __attribute__((always_inline))

enum {
    LINE = 64,
    READ_AHEAD = 2048,  /* bytes; hardware prefetch stops at each page's end */
    SPOOL_BYTES = 1024, /* small, so that reading and writing memory stay interleaved */
    TILE_SIDE = 64,
    TILE_ELEMENTS = TILE_SIDE * TILE_SIDE
};

TEMPLATE void stream_line(char *to, const char *from)
{
#if defined(__AVX512F__)
    _mm512_stream_si512((void *)to, _mm512_loadu_si512(from));
#elif defined(__AVX2__)
    for (int at = 0; at < LINE; at += 32)
        _mm256_stream_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
#elif defined(__x86_64__)
    for (int at = 0; at < LINE; at += 16)
        _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
#else
    memcpy(to, from, LINE);
#endif
}

/* A prefetch never faults, so it may run past the end of the source. */
TEMPLATE void prefetch(const char *from, uintptr_t ahead)
{
    __builtin_prefetch((const char *)((uintptr_t)from + ahead));
}

/* Copies with two moves of `size` bytes, which overlap unless `bytes` is twice that. */
TEMPLATE void copy_ends(char *to, const char *from, size_t bytes, size_t size)
{
    memcpy(to, from, size);
    memcpy(to + bytes - size, from + bytes - size, size);
}

/* memcpy without the call, which would cost more than a short row does. */
TEMPLATE void copy_bytes(char *to, const char *from, size_t bytes, uintptr_t ahead)
{
    if (bytes >= LINE) {
        for (size_t at = 0; at + LINE < bytes; at += LINE) {
            prefetch(from + at, ahead);
            memcpy(to + at, from + at, LINE);
        }
        prefetch(from + bytes - 1, ahead);
        memcpy(to + bytes - LINE, from + bytes - LINE, LINE);
        return;
    }
    prefetch(from, ahead);
    if (bytes >= 32)
        copy_ends(to, from, bytes, 32);
    else if (bytes >= 16)
        copy_ends(to, from, bytes, 16);
    else if (bytes >= 8)
        copy_ends(to, from, bytes, 8);
    else if (bytes >= 4)
        copy_ends(to, from, bytes, 4);
    else if (bytes >= 2)
        copy_ends(to, from, bytes, 2);
    else if (bytes == 1)
        *to = *from;
}

/* Only whole, aligned lines can bypass the cache. */
TEMPLATE void stream_bytes(char *to, const char *from, size_t bytes, uintptr_t ahead)
{
    size_t at = RF_MIN(-(uintptr_t)to % LINE, bytes);
    if (at > 0)
        memcpy(to, from, at);
    for (; at + LINE <= bytes; at += LINE) {
        if (ahead)
            prefetch(from + at, ahead);
        stream_line(to + at, from + at);
    }
    if (at < bytes)
        memcpy(to + at, from + at, bytes - at);
}

TEMPLATE float load_float(const char *from, refit_dtype from_dtype, refit_dtype to_dtype)
{
    if (from_dtype == REFIT_F64) {
        double wide;
        memcpy(&wide, from, sizeof wide);
        return to_dtype == REFIT_F32 ? (float)wide : rf_f64_to_sticky_f32(wide);
    }
    if (from_dtype == REFIT_F32) {
        float value;
        memcpy(&value, from, sizeof value);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, from, sizeof bits);
    return from_dtype == REFIT_F16 ? rf_f16_to_f32(bits) : rf_bf16_to_f32(bits);
}

TEMPLATE void store_float(char *to, float value, refit_dtype dtype)
{
    if (dtype == REFIT_F64) {
        double wide = value;
        memcpy(to, &wide, sizeof wide);
    } else if (dtype == REFIT_F32) {
        memcpy(to, &value, sizeof value);
    } else {
        uint16_t bits = dtype == REFIT_F16 ? rf_f32_to_f16(value) : rf_f32_to_bf16(value);
        memcpy(to, &bits, sizeof bits);
    }
}

/* Converts dense elements. Equal types have been turned into bytes by now. */
TEMPLATE void convert(char *restrict to, const char *restrict from, size_t count, uintptr_t ahead,
                      refit_dtype to_dtype, refit_dtype from_dtype)
{
    size_t to_size = refit_dtype_size(to_dtype), from_size = refit_dtype_size(from_dtype);
    if (to_dtype == from_dtype) {
        copy_bytes(to, from, count, ahead);
        return;
    }
    for (size_t at = 0; at < count * from_size; at += LINE)
        prefetch(from + at, ahead);
    for (size_t i = 0; i < count; i++)
        store_float(to + i * to_size, load_float(from + i * from_size, from_dtype, to_dtype),
                    to_dtype);
}

/* Collects casts and short rows into whole lines, so that they too can be streamed. */
typedef struct spool {
    char *to; /* where bytes[0] belongs */
    size_t fill;
    alignas(LINE) char bytes[2 * SPOOL_BYTES + LINE];
} spool;

TEMPLATE void drain_whole_lines(spool *s)
{
    size_t kept = ((uintptr_t)s->to + s->fill) % LINE, sent = s->fill - kept;
    stream_bytes(s->to, s->bytes, sent, 0);
    if (kept > 0)
        memcpy(s->bytes, s->bytes + sent, LINE);
    s->to += sent;
    s->fill = kept;
}

/* How far ahead to prefetch: along a long row, or else the same place some rows later. */
static uintptr_t read_ahead(const rf_block *block)
{
    int64_t row_bytes = block->columns * block->from.step;
    if (block->rows == 1 || row_bytes > 4 * READ_AHEAD)
        return READ_AHEAD;
    return (uintptr_t)((READ_AHEAD + row_bytes - 1) / row_bytes * block->from.pitch);
}

/* Copies a block whose rows are dense on both sides. */
TEMPLATE void copy_rows(const rf_block *block, refit_dtype to_dtype, refit_dtype from_dtype)
{
    const rf_block b = *block;
    const size_t to_size = refit_dtype_size(to_dtype), from_size = refit_dtype_size(from_dtype);
    const size_t columns = (size_t)b.columns, most = SPOOL_BYTES / to_size;
    const uintptr_t ahead = read_ahead(&b);
    spool s;
    s.to = b.to.data;
    s.fill = 0;
    for (int64_t row = 0; row < b.rows; row++) {
        char *to = b.to.data + row * b.to.pitch;
        const char *from = b.from.data + row * b.from.pitch;
        if (b.stream && s.to + s.fill != to) {
            stream_bytes(s.to, s.bytes, s.fill, 0);
            s.to = to;
            s.fill = 0;
        }
        for (size_t done = 0; done < columns; done += most) {
            size_t count = RF_MIN(most, columns - done);
            convert(b.stream ? s.bytes + s.fill : to + done * to_size, from + done * from_size,
                    count, ahead, to_dtype, from_dtype);
            s.fill += b.stream ? count * to_size : 0;
            if (s.fill >= SPOOL_BYTES)
                drain_whole_lines(&s);
        }
    }
    stream_bytes(s.to, s.bytes, s.fill, 0);
}

TEMPLATE void cast_rows_from(const rf_block *block, refit_dtype from_dtype)
{
    refit_dtype to_dtype = block->to.dtype;
    if (to_dtype == REFIT_BF16 && from_dtype != REFIT_BF16)
        copy_rows(block, REFIT_BF16, from_dtype);
    else if (to_dtype == REFIT_F16 && from_dtype != REFIT_F16)
        copy_rows(block, REFIT_F16, from_dtype);
    else if (to_dtype == REFIT_F32 && from_dtype != REFIT_F32)
        copy_rows(block, REFIT_F32, from_dtype);
    else if (from_dtype != REFIT_F64)
        copy_rows(block, REFIT_F64, from_dtype);
}

static void copy_rows_as_bytes(rf_block block)
{
    block.columns *= block.to.step;
    block.to.step = block.from.step = 1;
    if (!block.stream || block.columns < SPOOL_BYTES) {
        copy_rows(&block, REFIT_U8, REFIT_U8);
        return;
    }
    uintptr_t ahead = read_ahead(&block);
    for (int64_t row = 0; row < block.rows; row++)
        stream_bytes(block.to.data + row * block.to.pitch, block.from.data + row * block.from.pitch,
                     (size_t)block.columns, ahead);
}

static void copy_dense(const rf_block *block)
{
    if (block->from.dtype == block->to.dtype)
        copy_rows_as_bytes(*block);
    else if (block->from.dtype == REFIT_F32)
        cast_rows_from(block, REFIT_F32);
    else if (block->from.dtype == REFIT_BF16)
        cast_rows_from(block, REFIT_BF16);
    else if (block->from.dtype == REFIT_F16)
        cast_rows_from(block, REFIT_F16);
    else
        cast_rows_from(block, REFIT_F64);
}

static bool is_dense(const rf_plane *plane)
{
    return plane->step == (int64_t)refit_dtype_size(plane->dtype);
}

static bool is_transposed(const rf_plane *plane, int64_t rows)
{
    return rows > 1 && plane->pitch < plane->step;
}

static rf_plane transposed(rf_plane plane)
{
    return (rf_plane){plane.data, plane.step, plane.pitch, plane.dtype};
}

TEMPLATE void move_elements(rf_plane to, rf_plane from, int64_t rows, int64_t columns, size_t size)
{
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            memcpy(to.data + row * to.pitch + column * to.step,
                   from.data + row * from.pitch + column * from.step, size);
}

/* Moves elements of one type between a tile and strided memory, in that memory's own order. */
static void rearrange(rf_plane to, rf_plane from, int64_t rows, int64_t columns)
{
    if (is_transposed(&to, rows) || is_transposed(&from, rows)) {
        int64_t old_rows = rows;
        rows = columns;
        columns = old_rows;
        to = transposed(to);
        from = transposed(from);
    }
    size_t size = refit_dtype_size(to.dtype);
    if (size == 1)
        move_elements(to, from, rows, columns, 1);
    else if (size == 2)
        move_elements(to, from, rows, columns, 2);
    else if (size == 4)
        move_elements(to, from, rows, columns, 4);
    else
        move_elements(to, from, rows, columns, 8);
}

static rf_plane dense_plane(char *data, int64_t columns, refit_dtype dtype)
{
    int64_t size = (int64_t)refit_dtype_size(dtype);
    return (rf_plane){data, columns * size, size, dtype};
}

/* Copies at most TILE_ELEMENTS, passing each side that is not dense through a dense tile. */
static void copy_tile(const rf_block *block)
{
    alignas(LINE) char gathered[TILE_ELEMENTS * sizeof(double)];
    alignas(LINE) char cast[TILE_ELEMENTS * sizeof(double)];
    rf_block dense = *block;
    if (!is_dense(&block->from)) {
        dense.from = dense_plane(gathered, block->columns, block->from.dtype);
        rearrange(dense.from, block->from, block->rows, block->columns);
    }
    if (!is_dense(&block->to)) {
        dense.to = dense_plane(cast, block->columns, block->to.dtype);
        dense.stream = false;
    }
    copy_dense(&dense);
    if (!is_dense(&block->to))
        rearrange(block->to, dense.to, block->rows, block->columns);
}

static void copy_strided(const rf_block *block)
{
    bool square =
        is_transposed(&block->to, block->rows) || is_transposed(&block->from, block->rows);
    int64_t width = RF_MIN(block->columns, square ? TILE_SIDE : TILE_ELEMENTS);
    int64_t height = TILE_ELEMENTS / width;
    for (int64_t row = 0; row < block->rows; row += height) {
        for (int64_t column = 0; column < block->columns; column += width) {
            rf_block tile = *block;
            tile.to.data += row * tile.to.pitch + column * tile.to.step;
            tile.from.data += row * tile.from.pitch + column * tile.from.step;
            tile.rows = RF_MIN(height, block->rows - row);
            tile.columns = RF_MIN(width, block->columns - column);
            copy_tile(&tile);
        }
    }
}

void RF_KERNEL(const rf_block *block)
{
    if (is_dense(&block->to) && is_dense(&block->from))
        copy_dense(block);
    else
        copy_strided(block);
}
