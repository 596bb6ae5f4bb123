/* Cuts a range of a copy table into the two-dimensional blocks that kernels take. */
#ifndef RF_WALK_H
#define RF_WALK_H

#include "copy/executor.h"
#include "copy/kernel.h"

typedef void rf_block_visitor(void *context, rf_block *block);

void rf_walk(const rf_run *run, rf_block_visitor *visit, void *context);

#endif
