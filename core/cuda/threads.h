/* What one thread of each CUDA kernel does. Each warp takes one even tile of the table's positions,
 * wherever the tensors begin and end.
 *
 * It is plain C with no barriers, shared memory or warp intrinsics, so that a loop over the threads
 * on the host is a faithful run. Whoever includes it defines:
 *
 *     RF_REACH(address, bytes, alignment, writes)   a pointer to that device memory
 *     RF_ATOMIC_ADD(pointer, value)                 on a uint64_t
 */
#ifndef RF_THREADS_H
#define RF_THREADS_H

#include "copy/hash.h"
#include "cuda/launch.h"

#ifdef __CUDACC__
#define RF_UNROLL _Pragma("unroll")
#define RF_KEEP_LOOP _Pragma("unroll 1") /* unrolling would cost registers, and so warps */
#else
#define RF_UNROLL
#define RF_KEEP_LOOP
#endif

#define RF_READ(type, address)                                                                     \
    (*(const type *)RF_REACH((address), sizeof(type), __alignof__(type), false))
#define RF_WRITE(type, address)                                                                    \
    (*(type *)RF_REACH((address), sizeof(type), __alignof__(type), true))

enum {
    RF_UNIT_WORDS = RF_UNIT_BYTES / 4,
    RF_UNITS_IN_FLIGHT = 4 /* loads that a thread starts before its first store */
};

/* What one access moves, from the low end up. Constant indices keep it in registers. */
typedef struct __attribute__((aligned(RF_UNIT_BYTES), may_alias)) rf_unit {
    uint32_t word[RF_UNIT_WORDS];
} rf_unit;

typedef struct rf_place {
    uint64_t to, from;
} rf_place;

RF_SHARED uint64_t rf_unit_half(const rf_unit *unit, int half)
{
    return (uint64_t)unit->word[half ? 3 : 1] << 32 | unit->word[half ? 2 : 0];
}

RF_SHARED rf_unit rf_unit_of(uint64_t low, uint64_t high)
{
    rf_unit unit = {{(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)}};
    return unit;
}

RF_SHARED rf_unit rf_load(uint64_t address, unsigned bytes, bool aligned)
{
    if (bytes == RF_UNIT_BYTES)
        return RF_READ(rf_unit, address);
    uint64_t value = 0;
    if (!aligned || bytes == 1) {
        RF_KEEP_LOOP
        for (unsigned i = 0; i < bytes; i++)
            value |= (uint64_t)RF_READ(uint8_t, address + i) << 8 * i;
    } else if (bytes == 8) {
        value = RF_READ(uint64_t, address);
    } else if (bytes == 4) {
        value = RF_READ(uint32_t, address);
    } else {
        value = RF_READ(uint16_t, address);
    }
    return rf_unit_of(value, 0);
}

RF_SHARED void rf_store(uint64_t address, unsigned bytes, bool aligned, rf_unit unit)
{
    uint64_t value = rf_unit_half(&unit, 0);
    if (bytes == RF_UNIT_BYTES) {
        RF_WRITE(rf_unit, address) = unit;
    } else if (!aligned || bytes == 1) {
        RF_KEEP_LOOP
        for (unsigned i = 0; i < bytes; i++)
            RF_WRITE(uint8_t, address + i) = (uint8_t)(value >> 8 * i);
    } else if (bytes == 8) {
        RF_WRITE(uint64_t, address) = value;
    } else if (bytes == 4) {
        RF_WRITE(uint32_t, address) = (uint32_t)value;
    } else {
        RF_WRITE(uint16_t, address) = (uint16_t)value;
    }
}

/* Element `index` of a unit, on its way to `to_dtype`; 0 if a unit of that type has no such one. */
RF_SHARED float rf_unit_float(const rf_unit *unit, int index, unsigned dtype, unsigned to_dtype)
{
    if (dtype == REFIT_F64)
        return index < 2 ? rf_f64_narrow(rf_double_of(rf_unit_half(unit, index)), to_dtype) : 0;
    if (dtype == REFIT_F32)
        return index < RF_UNIT_WORDS ? rf_float_of(unit->word[index % RF_UNIT_WORDS]) : 0;
    return rf_half_to_f32((uint16_t)(unit->word[index / 2] >> 16 * (index % 2)), dtype);
}

RF_SHARED rf_unit rf_cast_unit(rf_unit from, unsigned to_dtype, unsigned from_dtype)
{
    if (to_dtype == from_dtype)
        return from;
    if (to_dtype == REFIT_F64)
        return rf_unit_of(rf_bits_of_double(rf_unit_float(&from, 0, from_dtype, to_dtype)),
                          rf_bits_of_double(rf_unit_float(&from, 1, from_dtype, to_dtype)));
    rf_unit to;
    RF_UNROLL
    for (int i = 0; i < RF_UNIT_WORDS; i++) {
        if (to_dtype == REFIT_F32) {
            to.word[i] = rf_bits_of(rf_unit_float(&from, i, from_dtype, to_dtype));
        } else {
            float low = rf_unit_float(&from, 2 * i, from_dtype, to_dtype);
            float high = rf_unit_float(&from, 2 * i + 1, from_dtype, to_dtype);
            to.word[i] = rf_f32_to_half(low, to_dtype) | (uint32_t)rf_f32_to_half(high, to_dtype)
                                                             << 16;
        }
    }
    return to;
}

RF_SHARED rf_place rf_locate(const rf_launch *launch, const rf_device_copy *copy, uint64_t element)
{
    rf_place place = {copy->to + launch->to_shift, copy->from + launch->from_shift};
    RF_KEEP_LOOP
    for (unsigned left = copy->ndim; left-- > 0;) {
        rf_copy_dim dim =
            RF_READ(rf_copy_dim, launch->dims + (copy->first_dim + left) * sizeof(rf_copy_dim));
        uint64_t outer = left > 0 ? element / (uint64_t)dim.extent : 0;
        uint64_t index = element - outer * (uint64_t)dim.extent;
        place.to += index * (uint64_t)dim.to_stride;
        place.from += index * (uint64_t)dim.from_stride;
        element = outer;
    }
    return place;
}

/* Moves this lane's share of the elements from `first` to `end`, `unit` at a time. */
RF_SHARED void rf_move_elements(const rf_launch *launch, const rf_device_copy *copy, unsigned lane,
                                uint64_t first, uint64_t end, unsigned unit)
{
    const uint64_t step = (uint64_t)RF_WARP_THREADS * unit;
    RF_KEEP_LOOP
    for (uint64_t at = first + (uint64_t)lane * unit; at < end; at += RF_UNITS_IN_FLIGHT * step) {
        rf_unit loaded[RF_UNITS_IN_FLIGHT] = {{{0}}};
        uint64_t to[RF_UNITS_IN_FLIGHT] = {0};
        RF_UNROLL
        for (int i = 0; i < RF_UNITS_IN_FLIGHT; i++) {
            if (at + i * step >= end)
                continue;
            rf_place place = rf_locate(launch, copy, at + i * step);
            to[i] = place.to;
            loaded[i] = rf_load(place.from, unit * copy->from_size, copy->aligned);
        }
        RF_UNROLL
        for (int i = 0; i < RF_UNITS_IN_FLIGHT; i++)
            if (at + i * step < end)
                rf_store(to[i], unit * copy->to_size, copy->aligned,
                         rf_cast_unit(loaded[i], copy->to_dtype, copy->from_dtype));
    }
}

/* The destination is never written: its addresses number the places in the tensor. */
RF_SHARED uint64_t rf_hash_elements(const rf_launch *launch, const rf_device_copy *copy,
                                    unsigned lane, uint64_t first, uint64_t end)
{
    uint64_t sum = 0, mask = UINT64_MAX >> (64 - 8 * copy->to_size);
    for (uint64_t at = first + lane; at < end; at += RF_WARP_THREADS) {
        rf_place place = rf_locate(launch, copy, at);
        rf_unit value = rf_cast_unit(rf_load(place.from, copy->from_size, copy->aligned),
                                     copy->to_dtype, copy->from_dtype);
        sum += rf_hash_element(place.to, rf_unit_half(&value, 0) & mask);
    }
    return sum;
}

RF_SHARED const rf_device_copy *rf_copy_at(const rf_launch *launch, uint64_t index)
{
    return &RF_READ(rf_device_copy, launch->copies + index * sizeof(rf_device_copy));
}

/* The last copy that starts at or before `position`. */
RF_SHARED uint64_t rf_find_copy(const rf_launch *launch, uint64_t position)
{
    uint64_t low = 0, high = launch->copy_count;
    while (high - low > 1) {
        uint64_t middle = low + (high - low) / 2;
        if (rf_copy_at(launch, middle)->position <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}

RF_SHARED uint64_t rf_run_tile(const rf_launch *launch, uint64_t thread, bool hashes)
{
    uint64_t begin = launch->begin + thread / RF_WARP_THREADS * RF_TILE_BYTES, sum = 0;
    uint64_t end = RF_MIN(begin + RF_TILE_BYTES, launch->end);
    unsigned lane = (unsigned)(thread % RF_WARP_THREADS);
    if (begin >= end)
        return 0;
    for (uint64_t index = rf_find_copy(launch, begin); index < launch->copy_count; index++) {
        const rf_device_copy copy = *rf_copy_at(launch, index);
        if (copy.position >= end)
            break;
        uint64_t first = (RF_MAX(begin, copy.position) - copy.position) / copy.to_size;
        uint64_t last = RF_MIN((end - copy.position) / copy.to_size, copy.elements);
        if (hashes) {
            sum += rf_hash_elements(launch, &copy, lane, first, last);
            continue;
        }
        /* Whole units, and then the few elements that may be left at the end of the copy. */
        RF_KEEP_LOOP
        for (unsigned unit = copy.unit; first < last; unit = 1) {
            uint64_t whole = last & ~(uint64_t)(unit - 1);
            rf_move_elements(launch, &copy, lane, first, whole, unit);
            first = whole;
        }
    }
    return sum;
}

RF_SHARED void rf_copy_thread(const rf_launch *launch, uint64_t thread)
{
    rf_run_tile(launch, thread, false);
}

RF_SHARED void rf_digest_thread(const rf_launch *launch, uint64_t thread)
{
    uint64_t sum = rf_run_tile(launch, thread, true);
    if (sum != 0)
        RF_ATOMIC_ADD(&RF_WRITE(uint64_t, launch->digest), sum);
}

#endif
