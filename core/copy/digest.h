/* Hashing dense rows. Part of the kernel. */
#ifndef RF_DIGEST_H
#define RF_DIGEST_H

#include "copy/hash.h"
#include "copy/scout.h"

#define RF_HASHED_AT_ONCE 64 /* elements, between prefetches */

RF_TEMPLATE uint64_t rf_load_bits(const char *from, size_t size)
{
    uint8_t byte;
    uint16_t half;
    uint32_t word;
    uint64_t wide;
    memcpy(size == 1   ? &byte
           : size == 2 ? &half
           : size == 4 ? (void *)&word
                       : (void *)&wide,
           from, size);
    return size == 1 ? byte : size == 2 ? half : size == 4 ? word : wide;
}

RF_TEMPLATE uint64_t rf_hash_run(const char *from, size_t count, uint64_t place, uint64_t step,
                                 size_t size)
{
    uint64_t sum = 0, salt = rf_salt_of(place), salt_step = rf_salt_of(step);
#pragma GCC unroll 1
    for (size_t i = 0; i < count; i++, salt += salt_step)
        sum += rf_mix(salt + rf_load_bits(from + i * size, size));
    return sum;
}

RF_TEMPLATE uint64_t rf_hash_sized(const rf_block *block, rf_scout *shared_scout, size_t size)
{
    rf_scout scout = *shared_scout;
    uint64_t sum = 0, step = (uint64_t)block->to.step;
    for (int64_t row = 0; row < block->rows; row++) {
        for (int64_t column = 0; column < block->columns; column += RF_HASHED_AT_ONCE) {
            size_t count = (size_t)RF_MIN(RF_HASHED_AT_ONCE, block->columns - column);
            const char *from = rf_element_at(&block->from, row, column);
            uint64_t place = (uintptr_t)rf_element_at(&block->to, row, column);
            rf_scout_advance(&scout, count * size);
            sum += count == RF_HASHED_AT_ONCE
                       ? rf_hash_run(from, RF_HASHED_AT_ONCE, place, step, size)
                       : rf_hash_run(from, count, place, step, size);
        }
    }
    *shared_scout = scout;
    return sum;
}

/* The source must be dense, and in the destination's type. */
static inline uint64_t rf_hash_rows(const rf_block *block, rf_scout *scout)
{
    size_t size = refit_dtype_size(block->from.dtype);
    return size == 1   ? rf_hash_sized(block, scout, 1)
           : size == 2 ? rf_hash_sized(block, scout, 2)
           : size == 4 ? rf_hash_sized(block, scout, 4)
                       : rf_hash_sized(block, scout, 8);
}

#endif
