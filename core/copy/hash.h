/* The hash that a digest sums over a tensor's elements, on the host and on a GPU alike. */
#ifndef RF_HASH_H
#define RF_HASH_H

#include "copy/cast.h"

/* It is linear, so a loop over places can add rather than multiply. */
RF_SHARED uint64_t rf_salt_of(uint64_t place)
{
    return place * UINT64_C(0x9e3779b97f4a7c15);
}

RF_SHARED uint64_t rf_mix(uint64_t bits)
{
    bits = (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
    bits = (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return bits ^ bits >> 32;
}

RF_SHARED uint64_t rf_hash_element(uint64_t place, uint64_t value)
{
    return rf_mix(rf_salt_of(place) + value);
}

#ifndef __CUDACC__
static inline uint64_t rf_hash_text(uint64_t seed, const char *text)
{
    for (; *text; text++)
        seed = rf_hash_element(seed, (uint64_t)*text);
    return seed;
}
#endif

#endif
