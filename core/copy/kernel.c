/* The build defines RF_KERNEL as this copy's name, and picks its instruction set. */
#include "copy/kernel.h"

#include "base/array.h"
#include "copy/cast.h"
#include "copy/digest.h"
#include "copy/rearrange.h"
#include "copy/scout.h"

#include <stdalign.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    LINE = RF_LINE,
    READ_AHEAD = 8192,      /* bytes */
    CHUNK_BYTES = 2 * LINE, /* small, so that prefetches, reads and writes stay interleaved */
    LEAST_CHUNK = 32,       /* elements: a whole vector of the narrowest float */
    LONG_ROW_BYTES = 1024,  /* so long that its partial lines do not matter */
    TILE_SIDE = 64,
    TILE_ELEMENTS = TILE_SIDE * TILE_SIDE,
    /* A transposed source is read in this many runs of this many bytes at a time. */
    PANEL_RUNS = 128,
    PANEL_RUN_BYTES = 512
};

RF_TEMPLATE void stream_line(char *to, const char *from)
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

RF_TEMPLATE float load_float(const char *from, refit_dtype from_dtype, refit_dtype to_dtype)
{
    if (from_dtype == REFIT_F64) {
        double wide;
        memcpy(&wide, from, sizeof wide);
        return rf_f64_narrow(wide, to_dtype);
    }
    if (from_dtype == REFIT_F32) {
        float value;
        memcpy(&value, from, sizeof value);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, from, sizeof bits);
    return rf_half_to_f32(bits, from_dtype);
}

RF_TEMPLATE void store_float(char *to, float value, refit_dtype dtype)
{
    if (dtype == REFIT_F64) {
        double wide = value;
        memcpy(to, &wide, sizeof wide);
    } else if (dtype == REFIT_F32) {
        memcpy(to, &value, sizeof value);
    } else {
        uint16_t bits = rf_f32_to_half(value, dtype);
        memcpy(to, &bits, sizeof bits);
    }
}

/* Converts dense elements. Equal types have been turned into bytes by now. */
RF_TEMPLATE void convert_run(char *restrict to, const char *restrict from, size_t first,
                             size_t count, refit_dtype to_dtype, refit_dtype from_dtype)
{
    size_t to_size = refit_dtype_size(to_dtype), from_size = refit_dtype_size(from_dtype);
    to += first * to_size;
    from += first * from_size;
    if (to_dtype == from_dtype) {
        memcpy(to, from, count);
        return;
    }
#pragma GCC unroll 1 /* the loop vectoriser does better than what follows full unrolling */
    for (size_t i = 0; i < count; i++)
        store_float(to + i * to_size, load_float(from + i * from_size, from_dtype, to_dtype),
                    to_dtype);
}

/* Converts up to twice `width` elements as two runs of `width` that may overlap, so that no
 * row ends in a scalar loop or a call. False if there are too few elements. */
RF_TEMPLATE bool convert_in_runs(char *to, const char *from, size_t count, size_t width,
                                 refit_dtype to_dtype, refit_dtype from_dtype)
{
    if (count < width)
        return false;
    convert_run(to, from, 0, width, to_dtype, from_dtype);
    if (count > width)
        convert_run(to, from, count - width, width, to_dtype, from_dtype);
    return true;
}

/* Converts up to a chunk. */
RF_TEMPLATE void convert(char *to, const char *from, size_t count, refit_dtype to_dtype,
                         refit_dtype from_dtype)
{
    const size_t line = LINE / refit_dtype_size(to_dtype);
    if (!(line < LEAST_CHUNK &&
          convert_in_runs(to, from, count, LEAST_CHUNK, to_dtype, from_dtype)) &&
        !(2 * line < LEAST_CHUNK &&
          convert_in_runs(to, from, count, 2 * line, to_dtype, from_dtype)) &&
        !convert_in_runs(to, from, count, line, to_dtype, from_dtype) &&
        !convert_in_runs(to, from, count, line / 2, to_dtype, from_dtype) &&
        !convert_in_runs(to, from, count, line / 4, to_dtype, from_dtype) &&
        !convert_in_runs(to, from, count, line / 8, to_dtype, from_dtype))
        for (size_t i = 0; i < count; i++)
            convert_run(to, from, i, 1, to_dtype, from_dtype);
}

/* Only whole, aligned lines can bypass the cache. */
RF_TEMPLATE void stream_bytes(char *to, const char *from, size_t bytes)
{
    size_t at = RF_MIN(-(uintptr_t)to % LINE, bytes);
    if (at > 0)
        convert(to, from, at, REFIT_U8, REFIT_U8);
    for (; at + LINE <= bytes; at += LINE)
        stream_line(to + at, from + at);
    if (at < bytes)
        convert(to + at, from + at, bytes - at, REFIT_U8, REFIT_U8);
}

/* Copies a block whose rows are dense on both sides. To stream casts and short rows, it collects
 * them in a spool until they make whole lines. */
RF_TEMPLATE void copy_rows(const rf_block b, rf_scout *shared_scout, refit_dtype to_dtype,
                           refit_dtype from_dtype)
{
    const size_t to_size = refit_dtype_size(to_dtype), from_size = refit_dtype_size(from_dtype);
    const size_t columns = (size_t)b.columns, chunk = RF_MAX(CHUNK_BYTES / to_size, LEAST_CHUNK);
    rf_scout scout = *shared_scout; /* a local one can live in registers */
    alignas(LINE) char spool[CHUNK_BYTES + LEAST_CHUNK * sizeof(double) + LINE];
    char *home = b.to.data; /* where the spool's first byte belongs */
    size_t fill = 0;
    for (int64_t row = 0; row < b.rows; row++) {
        char *to = b.to.data + row * b.to.pitch;
        const char *from = b.from.data + row * b.from.pitch;
        if (b.stream && home + fill != to) {
            stream_bytes(home, spool, fill);
            home = to;
            fill = 0;
        }
        for (size_t done = 0; done < columns; done += chunk) {
            size_t count = RF_MIN(chunk, columns - done);
            rf_scout_advance(&scout, count * from_size);
            convert(b.stream ? spool + fill : to + done * to_size, from + done * from_size, count,
                    to_dtype, from_dtype);
            fill += b.stream ? count * to_size : 0;
            if (fill < CHUNK_BYTES)
                continue;
            size_t sent = fill - ((uintptr_t)home + fill) % LINE;
            stream_bytes(home, spool, sent);
            home += sent;
            fill -= sent;
            if (fill > 0)
                memcpy(spool, spool + sent, LINE);
        }
    }
    stream_bytes(home, spool, fill);
    *shared_scout = scout;
}

RF_TEMPLATE void cast_rows_from(const rf_block *block, rf_scout *scout, refit_dtype from_dtype)
{
    refit_dtype to_dtype = block->to.dtype;
    if (to_dtype == REFIT_BF16 && from_dtype != REFIT_BF16)
        copy_rows(*block, scout, REFIT_BF16, from_dtype);
    else if (to_dtype == REFIT_F16 && from_dtype != REFIT_F16)
        copy_rows(*block, scout, REFIT_F16, from_dtype);
    else if (to_dtype == REFIT_F32 && from_dtype != REFIT_F32)
        copy_rows(*block, scout, REFIT_F32, from_dtype);
    else if (from_dtype != REFIT_F64)
        copy_rows(*block, scout, REFIT_F64, from_dtype);
}

static void stream_long_row(char *to, const char *from, size_t bytes, rf_scout *shared_scout)
{
    rf_scout scout = *shared_scout;
    for (size_t done = 0, count; done < bytes; done += count) {
        count = RF_MIN(CHUNK_BYTES - (uintptr_t)(to + done) % LINE, bytes - done);
        rf_scout_advance(&scout, count);
        stream_bytes(to + done, from + done, count);
    }
    *shared_scout = scout;
}

static void copy_rows_as_bytes(rf_block block, rf_scout *scout)
{
    block.columns *= block.to.step;
    block.to.step = block.from.step = 1;
    if (block.stream ? block.columns < LONG_ROW_BYTES : !rf_block_suits_memcpy(&block)) {
        copy_rows(block, scout, REFIT_U8, REFIT_U8);
        return;
    }
    for (int64_t row = 0; row < block.rows; row++) {
        char *to = block.to.data + row * block.to.pitch;
        const char *from = block.from.data + row * block.from.pitch;
        if (block.stream)
            stream_long_row(to, from, (size_t)block.columns, scout);
        else
            memcpy(to, from, (size_t)block.columns);
    }
}

static void copy_dense(const rf_block *block, rf_scout *scout)
{
    if (block->from.dtype == block->to.dtype)
        copy_rows_as_bytes(*block, scout);
    else if (block->from.dtype == REFIT_F32)
        cast_rows_from(block, scout, REFIT_F32);
    else if (block->from.dtype == REFIT_BF16)
        cast_rows_from(block, scout, REFIT_BF16);
    else if (block->from.dtype == REFIT_F16)
        cast_rows_from(block, scout, REFIT_F16);
    else
        cast_rows_from(block, scout, REFIT_F64);
}

static rf_plane dense_plane(char *data, int64_t columns, refit_dtype dtype)
{
    int64_t size = (int64_t)refit_dtype_size(dtype);
    return (rf_plane){data, columns * size, size, dtype};
}

/* Copies at most TILE_ELEMENTS, passing each side that is not dense through a dense tile. */
static uint64_t copy_tile(const rf_block *block, rf_scout *scout)
{
    alignas(LINE) char gathered[TILE_ELEMENTS * sizeof(double)];
    alignas(LINE) char cast[TILE_ELEMENTS * sizeof(double)];
    rf_block dense = *block;
    if (!rf_plane_is_dense(&block->from)) {
        dense.from = dense_plane(gathered, block->columns, block->from.dtype);
        rf_rearrange(dense.from, block->from, block->rows, block->columns);
    }
    if (!rf_plane_is_dense(&block->to)) {
        dense.to = dense_plane(cast, block->columns, block->to.dtype);
        dense.stream = false;
    }
    copy_dense(&dense, scout);
    if (!rf_plane_is_dense(&block->to))
        rf_rearrange(block->to, dense.to, block->rows, block->columns);
    return 0;
}

/* At most that many rows and columns of a block, from a place in it. */
static rf_block part_of(const rf_block *block, int64_t row, int64_t column, int64_t height,
                        int64_t width)
{
    rf_block part = *block;
    part.to.data = rf_element_at(&block->to, row, column);
    part.from.data = rf_element_at(&block->from, row, column);
    part.rows = RF_MIN(height, block->rows - row);
    part.columns = RF_MIN(width, block->columns - column);
    return part;
}

/* Copies dense columns to dense rows, a panel at a time. Each column of a panel is in a page of its
 * own, which no hardware prefetcher follows, so the next is scouted while this one is written. */
static void copy_transposed(const rf_block *block)
{
    alignas(LINE) char turned[PANEL_RUN_BYTES * (PANEL_RUNS + RF_LINE)];
    const int64_t size = block->from.pitch, height = PANEL_RUN_BYTES / size;
    for (int64_t row = 0; row < block->rows; row += height) {
        for (int64_t column = 0; column < block->columns; column += PANEL_RUNS) {
            rf_block panel = part_of(block, row, column, height, PANEL_RUNS);
            rf_plane dense = {turned, PANEL_RUNS * size + LINE, size, block->from.dtype};
            rf_rearrange(dense, panel.from, panel.rows, panel.columns);
            panel.from = dense;

            bool wraps = column + PANEL_RUNS >= block->columns;
            rf_block next = part_of(block, wraps ? row + height : row,
                                    wraps ? 0 : column + PANEL_RUNS, height, PANEL_RUNS);
            rf_scout scout = next.rows > 0 ? rf_scout_of(rf_flipped(next)) : (rf_scout){0};
            copy_dense(&panel, &scout);
        }
    }
}

/* Calls `visit` on tiles of at most TILE_ELEMENTS, and adds up what it returns. */
RF_TEMPLATE uint64_t visit_tiles(const rf_block *block, rf_scout *scout,
                                 uint64_t (*visit)(const rf_block *tile, rf_scout *scout))
{
    bool square = rf_plane_is_transposed(&block->from, block->rows) ||
                  (!block->hash && rf_plane_is_transposed(&block->to, block->rows));
    int64_t width = RF_MIN(block->columns, square ? TILE_SIDE : TILE_ELEMENTS);
    int64_t height = TILE_ELEMENTS / width;
    uint64_t sum = 0;
    for (int64_t row = 0; row < block->rows; row += height) {
        for (int64_t column = 0; column < block->columns; column += width) {
            rf_block tile = part_of(block, row, column, height, width);
            sum += visit(&tile, scout);
        }
    }
    return sum;
}

static bool turns_columns_to_rows(const rf_block *block)
{
    return rf_plane_is_dense(&block->to) && block->rows > 1 && block->columns > 1 &&
           block->from.pitch == (int64_t)refit_dtype_size(block->from.dtype);
}

static void copy_block(const rf_block *block, rf_scout *scout)
{
    if (rf_plane_is_dense(&block->to) && rf_plane_is_dense(&block->from)) {
        copy_dense(block, scout);
        return;
    }
    rf_block flipped = rf_flipped(*block);
    if (turns_columns_to_rows(block))
        copy_transposed(block);
    else if (turns_columns_to_rows(&flipped))
        copy_transposed(&flipped);
    else
        visit_tiles(block, &(rf_scout){0}, copy_tile);
}

static uint64_t hash_tile(const rf_block *tile, rf_scout *scout)
{
    alignas(LINE) char values[TILE_ELEMENTS * sizeof(double)];
    rf_block gathering = *tile, hashing = *tile;
    gathering.to = hashing.from = dense_plane(values, tile->columns, tile->to.dtype);
    copy_tile(&gathering, rf_block_is_scouted(tile) ? scout : &(rf_scout){0});
    return rf_hash_rows(&hashing, &(rf_scout){0});
}

static uint64_t hash_block(const rf_block *block, rf_scout *scout)
{
    bool as_it_lies = rf_plane_is_dense(&block->from) && block->from.dtype == block->to.dtype;
    return as_it_lies ? rf_hash_rows(block, scout) : visit_tiles(block, scout, hash_tile);
}

uint64_t RF_KERNEL(const rf_block *blocks, size_t count)
{
    rf_scout scout = {.next = blocks, .end = blocks + count};
    rf_scout_advance(&scout, READ_AHEAD);
    uint64_t sum = 0;
    for (const rf_block *block = blocks; block < blocks + count; block++) {
        if (block->hash)
            sum += hash_block(block, &scout);
        else
            copy_block(block, &scout);
    }
    return sum;
}
