/* Casts among f64, f32, f16 and bf16. They round once, to nearest with ties to even, and keep
 * subnormals, as PyTorch does; the bf16 instructions of x86 would flush them. A NaN stays a NaN.
 *
 * They use selects rather than branches, so that a loop over them vectorises. */
#ifndef RF_CAST_H
#define RF_CAST_H

#include <refit/types.h>
#include <string.h>

/* Marks functions that the CUDA kernels are compiled from too. */
#ifdef __CUDACC__
#define RF_SHARED static __device__ __forceinline__
#else
#define RF_SHARED static inline
#endif

#define RF_F32_SIGN 0x80000000U
#define RF_F32_INFINITY 0x7f800000U

RF_SHARED uint32_t rf_bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

RF_SHARED float rf_float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

RF_SHARED uint64_t rf_bits_of_double(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

RF_SHARED double rf_double_of(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Drops the low `count` bits, rounding to nearest with ties to even. */
RF_SHARED uint32_t rf_round_off(uint32_t bits, unsigned count)
{
    return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

RF_SHARED float rf_bf16_to_f32(uint16_t bits)
{
    return rf_float_of((uint32_t)bits << 16);
}

RF_SHARED uint16_t rf_f32_to_bf16(float value)
{
    uint32_t rounded = rf_round_off(rf_bits_of(value), 16);
    return (uint16_t)(__builtin_isnan(value) ? 0x7fc0U : rounded);
}

/* An f16 subnormal counts steps of 2^-24, which is also the spacing of floats just above 0.5.
 * Adding or subtracting 0.5 therefore converts it, and meets no f32 subnormal on the way. */
#define RF_F16_REBIAS ((127U - 15U) << 23)

RF_SHARED float rf_f16_to_f32(uint16_t bits)
{
    uint32_t magnitude = bits & 0x7fffU;
    uint32_t normal = (magnitude << 13) + RF_F16_REBIAS;
    uint32_t subnormal = rf_bits_of(rf_float_of(rf_bits_of(0.5F) + magnitude) - 0.5F);
    uint32_t result = magnitude < 0x0400U ? subnormal : normal;
    result |= magnitude >= 0x7c00U ? RF_F32_INFINITY : 0;
    return rf_float_of(result | (bits & 0x8000U) << 16);
}

RF_SHARED uint16_t rf_f32_to_f16(float value)
{
    uint32_t sign = rf_bits_of(value) & RF_F32_SIGN, magnitude = rf_bits_of(value) ^ sign;
    uint32_t normal = rf_round_off(magnitude - RF_F16_REBIAS, 13);
    uint32_t subnormal = rf_bits_of(rf_float_of(magnitude) + 0.5F) - rf_bits_of(0.5F);
    uint32_t result = normal < 0x7c00U ? normal : 0x7c00U;
    result = magnitude < rf_bits_of(0x1p-14F) ? subnormal : result;
    result = magnitude > RF_F32_INFINITY ? 0x7e00U : result;
    return (uint16_t)(result | sign >> 16);
}

/* The first step from f64 to a 16-bit type. Rounding to nearest twice could land on the wrong
 * side of a tie, so the bits that f32 cannot hold are folded into a low bit that it can. */
RF_SHARED float rf_f64_to_sticky_f32(double value)
{
    const uint64_t dropped = (UINT64_C(1) << 38) - 1; /* 14 bits stay, even in a bf16 subnormal */
    uint64_t bits = rf_bits_of_double(value);
    return (float)rf_double_of((bits | ((bits & dropped) + dropped)) & ~dropped);
}

/* Every cast passes through f32. These are its first and last steps, by refit_dtype. */
RF_SHARED float rf_f64_narrow(double value, unsigned to_dtype)
{
    return to_dtype == REFIT_F32 ? (float)value : rf_f64_to_sticky_f32(value);
}

RF_SHARED float rf_half_to_f32(uint16_t bits, unsigned dtype)
{
    return dtype == REFIT_F16 ? rf_f16_to_f32(bits) : rf_bf16_to_f32(bits);
}

RF_SHARED uint16_t rf_f32_to_half(float value, unsigned dtype)
{
    return dtype == REFIT_F16 ? rf_f32_to_f16(value) : rf_f32_to_bf16(value);
}

#endif
