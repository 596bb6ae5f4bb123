/* Cuts a range of a copy table into the two-dimensional blocks that kernels take. */
#ifndef RF_WALK_H
#define RF_WALK_H

#include "copy/executor.h"
#include "copy/kernel.h"

/* Blocks come in batches, so that a kernel can read ahead from one into the next. */
typedef void rf_block_visitor(void *context, rf_block *blocks, size_t count);

void rf_walk(const rf_run *run, rf_block_visitor *visit, void *context);

/* Where to cut a run, at or before `position`, to share it among threads. A transposed copy is cut
 * between bands of many rows, since a few rows would use only a little of each cache line. */
uint64_t rf_walk_cut(const rf_run *run, uint64_t position);

#endif
