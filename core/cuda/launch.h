/* What the host hands to the CUDA kernels: a copy table in device memory, and a range of it. */
#ifndef RF_LAUNCH_H
#define RF_LAUNCH_H

#include "copy/table.h"

enum {
    RF_WARP_THREADS = 32,
    RF_BLOCK_THREADS = 256,
    RF_TILE_BYTES = 8192, /* of a table's positions, for each warp */
    RF_UNIT_BYTES = 16    /* the widest access */
};

/* An rf_copy, with what the host has worked out about its alignment. */
typedef struct rf_device_copy {
    uint64_t position, elements;
    uint64_t to, from;
    uint32_t first_dim;
    uint16_t to_dtype, from_dtype;
    uint8_t ndim, to_size, from_size;
    uint8_t unit;    /* elements that one access moves */
    uint8_t aligned; /* otherwise even one element must be moved byte by byte */
} rf_device_copy;

/* The one parameter of the kernels `rf_copy_kernel` and `rf_digest_kernel`. */
typedef struct rf_launch {
    uint64_t copies, copy_count; /* the address of the rf_device_copy array, and its length */
    uint64_t dims;               /* the address of the rf_copy_dim array */
    uint64_t begin, end;
    uint64_t to_shift, from_shift;
    uint64_t digest; /* the address of the sum that a digest adds to */
} rf_launch;

#endif
