/* A scout prefetches the source a fixed distance ahead of the copy, across rows and blocks. The
 * hardware's prefetcher takes kilobytes to find each new run, which is all of a short one. */
#ifndef RF_SCOUT_H
#define RF_SCOUT_H

#include "base/array.h"
#include "copy/kernel.h"

/* All zeros is a scout with nothing to fetch. */
typedef struct rf_scout {
    uintptr_t at, row_end;
    int64_t row_bytes, pitch, rows_left;
    const rf_block *next, *end;
} rf_scout;

/* Long runs into the cache are best left to memcpy, which need not read the lines it fills. */
static inline bool rf_block_suits_memcpy(const rf_block *block)
{
    return !block->stream && !block->hash && block->to.dtype == block->from.dtype &&
           block->columns * block->to.step >= 16384;
}

static inline bool rf_block_is_scouted(const rf_block *block)
{
    return (block->hash || rf_plane_is_dense(&block->to)) && rf_plane_is_dense(&block->from) &&
           !rf_block_suits_memcpy(block);
}

/* A scout of just that block's source, which must be dense. */
static inline rf_scout rf_scout_of(rf_block block)
{
    uintptr_t start = (uintptr_t)block.from.data;
    int64_t row_bytes = block.columns * block.from.step;
    return (rf_scout){.at = start,
                      .row_end = start + (uintptr_t)row_bytes,
                      .row_bytes = row_bytes,
                      .pitch = block.from.pitch,
                      .rows_left = block.rows - 1};
}

RF_TEMPLATE bool rf_scout_next_row(rf_scout *scout)
{
    if (scout->rows_left > 0) {
        scout->rows_left--;
        scout->row_end += (uintptr_t)scout->pitch;
        scout->at = scout->row_end - (uintptr_t)scout->row_bytes;
        return true;
    }
    const rf_block *block = scout->next, *end = scout->end;
    while (block != end && !rf_block_is_scouted(block))
        block++;
    scout->next = block;
    if (block == end)
        return false;
    *scout = rf_scout_of(*block);
    scout->next = block + 1;
    scout->end = end;
    return true;
}

RF_TEMPLATE void rf_scout_advance(rf_scout *scout, size_t bytes)
{
    while (bytes > 0 && (scout->at < scout->row_end || rf_scout_next_row(scout))) {
        uintptr_t end = RF_MIN(scout->at + bytes, scout->row_end);
        for (uintptr_t line = scout->at - scout->at % RF_LINE; line < end; line += RF_LINE)
            __builtin_prefetch((const void *)line);
        bytes -= end - scout->at;
        scout->at = end;
    }
}

#endif
