/* Types that the sender and the receiver plugin share. */
#ifndef REFIT_TYPES_H
#define REFIT_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REFIT_API __attribute__((visibility("default")))

/* Anything past one of these limits is refused with REFIT_INVALID. */
#define REFIT_MAX_DIMS 8
#define REFIT_MAX_NAME_BYTES 1024 /* a tensor's or an engine's name, or a skip pattern */
#define REFIT_MAX_PIECES 1000000  /* on one rank */
#define REFIT_MAX_RANKS 4096      /* in the trainer, or in one engine */
#define REFIT_MAX_SKIP_PATTERNS 4096
#define REFIT_MAX_TENSOR_BYTES (INT64_C(1) << 48)

#define REFIT_DEFAULT_TIMEOUT 600.0

typedef enum refit_status {
    REFIT_OK = 0,
    REFIT_NO_UPDATE,   /* pull: no update came in the time allowed; not a failure */
    REFIT_INVALID,     /* a bad argument on this side */
    REFIT_MISMATCH,    /* the two sides disagree; nothing was written */
    REFIT_PEER,        /* a peer died, failed or broke the protocol */
    REFIT_TIMEOUT,     /* nothing moved for `timeout` seconds */
    REFIT_INTERRUPTED, /* the `interrupted` hook asked to stop */
    REFIT_NO_MEMORY,
    REFIT_SYSTEM /* the operating system, CUDA or NCCL refused something */
} refit_status;

/* The cause of a failure, written only when a call fails. Every call accepts NULL for it. */
typedef struct refit_error {
    char message[16384];
} refit_error;

/* Each value is DLPack's type code times 256, plus the width in bits. F64, F32, F16 and BF16 are
 * cast to one another; every other type must be the same on both sides. */
typedef enum refit_dtype {
    REFIT_I8 = 0x0008,
    REFIT_I16 = 0x0010,
    REFIT_I32 = 0x0020,
    REFIT_I64 = 0x0040,
    REFIT_U8 = 0x0108,
    REFIT_U16 = 0x0110,
    REFIT_U32 = 0x0120,
    REFIT_U64 = 0x0140,
    REFIT_F16 = 0x0210,
    REFIT_F32 = 0x0220,
    REFIT_F64 = 0x0240,
    REFIT_BF16 = 0x0410,
    REFIT_BOOL = 0x0608,
    REFIT_F8_E4M3 = 0x0a08,
    REFIT_F8_E4M3FNUZ = 0x0b08,
    REFIT_F8_E5M2 = 0x0c08,
    REFIT_F8_E5M2FNUZ = 0x0d08,
    REFIT_F8_E8M0 = 0x0e08
} refit_dtype;

static inline size_t refit_dtype_size(refit_dtype dtype)
{
    return ((size_t)dtype & 0xffU) / 8;
}

/* Where a piece lives: on the host, or on the GPU REFIT_CUDA + ordinal, as this process numbers its
 * devices. One rank may hold pieces on the host and on one GPU. GPU memory may come from any
 * allocator in the device's primary context, which is the CUDA runtime's and PyTorch's. */
typedef enum refit_memory {
    REFIT_HOST = 0,
    REFIT_CUDA = 1,
    REFIT_LAST_CUDA = 1024
} refit_memory;

/* Gives the CUstream on which the caller works on that GPU. It is asked whenever weights are about
 * to be read or written, and the work queued on it so far finishes first. REFIT_NO_STREAM
 * ends the call. */
typedef void *refit_stream_hook(void *context, refit_memory gpu);
#define REFIT_NO_STREAM ((void *)-1)

/* A box of a named checkpoint tensor, held in a strided local view. One name may have many
 * pieces. Pieces that differ only in their names are tied. */
typedef struct refit_piece {
    const char *name;
    void *data; /* the box's first element; any alignment; may be NULL if the box is empty */
    refit_memory memory;
    refit_dtype dtype;
    int32_t ndim;
    int64_t shape[REFIT_MAX_DIMS];  /* of the whole checkpoint tensor */
    int64_t offset[REFIT_MAX_DIMS]; /* where the box starts in it */
    int64_t extent[REFIT_MAX_DIMS]; /* the box's size */
    int64_t stride[REFIT_MAX_DIMS]; /* of the local view, in elements; never negative */
} refit_piece;

/* Describes a box stored densely, in row-major order, at `data`. A NULL `offset` means the origin
 * and a NULL `extent` the whole tensor. */
static inline refit_piece refit_dense_piece(const char *name, void *data, refit_dtype dtype,
                                            int32_t ndim, const int64_t *shape,
                                            const int64_t *offset, const int64_t *extent)
{
    refit_piece piece = {name, data, REFIT_HOST, dtype, ndim, {0}, {0}, {0}, {0}};
    uint64_t stride = 1;
    for (int32_t dim = (ndim < REFIT_MAX_DIMS ? ndim : REFIT_MAX_DIMS) - 1; dim >= 0; dim--) {
        piece.shape[dim] = shape[dim];
        piece.offset[dim] = offset ? offset[dim] : 0;
        piece.extent[dim] = extent ? extent[dim] : shape[dim];
        piece.stride[dim] = (int64_t)stride;
        stride *= (uint64_t)piece.extent[dim];
    }
    return piece;
}

typedef struct refit_pieces {
    const refit_piece *items;
    size_t count;
} refit_pieces;

/* Optional callbacks. They run on the thread that called push or pull, inside that call, and must
 * not call push, pull or close. */
typedef struct refit_hooks {
    void *context;
    /* Called as each update starts, for memory that can move. Either point `pieces` at a new
     * description, valid until push or pull returns, or leave it alone to keep the last one. A
     * failure ends the update before any write, and its text reaches the peers. */
    refit_status (*describe)(void *context, refit_pieces *pieces, refit_error *error);
    /* Asked about ten times a second and after a signal. True ends the call. */
    bool (*interrupted)(void *context);
    /* Told how far the update has come: on a receiver its own bytes, after each bucket or slice;
     * on sender rank 0 the bytes of all receivers, as their reports arrive. */
    void (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
} refit_hooks;

/* The values are those of Python's `logging`. */
typedef enum refit_log_level {
    REFIT_LOG_DEBUG = 10,
    REFIT_LOG_INFO = 20,
    REFIT_LOG_WARNING = 30
} refit_log_level;

/* Told of peers that come and go, of new plans, and of fallbacks, on the terms of `refit_hooks` and
 * with their context. What happens between calls is told in the next. */
typedef void refit_log_hook(void *context, refit_log_level level, const char *text);

/* What both sides are opened with. Strings and pieces are copied; the weights are not. */
typedef struct refit_options {
    const char *endpoint; /* "ipc://" and a path, or "tcp://" and sender rank 0's host:port */
    int32_t rank;
    int32_t world_size; /* 0 means 1 */
    refit_pieces pieces;
    const char *const *skip; /* shell patterns of names to leave out, on both sides */
    size_t skip_count;
    double timeout; /* seconds without progress in an update; 0 means REFIT_DEFAULT_TIMEOUT */
    refit_hooks hooks;
} refit_options;

typedef enum refit_route {
    REFIT_ROUTE_DIRECT,  /* the receiver copied straight from a region */
    REFIT_ROUTE_BUCKET,  /* the sender packed it into a ring */
    REFIT_ROUTE_GATHER,  /* it went over NCCL to the ring of the sender on the receiver's GPU */
    REFIT_ROUTE_NETWORK, /* buckets crossed to another host, over NCCL or TCP */
    REFIT_ROUTE_COUNT
} refit_route;

static inline const char *refit_route_name(refit_route route)
{
    static const char *const names[] = {"direct", "bucket", "gather", "network"};
    return names[route];
}

/* Where an update's time goes. A sender gives its own time to describe, the phases from PLAN on of
 * the receiver that finished last, and the rest as waiting. */
typedef enum refit_phase {
    REFIT_PHASE_DESCRIBE, /* looking at the tensors, and letting the caller's stream finish */
    REFIT_PHASE_WAIT,     /* for the other ranks to be ready, or to validate */
    REFIT_PHASE_PLAN,     /* planning, mapping and connecting */
    REFIT_PHASE_TRANSFER, /* with the `load` hook */
    REFIT_PHASE_VERIFY,
    REFIT_PHASE_COMMIT, /* with the wait for the engine's other ranks to write */
    REFIT_PHASE_COUNT
} refit_phase;

static inline const char *refit_phase_name(refit_phase phase)
{
    static const char *const names[] = {"describe", "wait", "plan", "transfer", "verify", "commit"};
    return names[phase];
}

/* One finished update. The library owns it until the next push, pull or close. */
typedef struct refit_report {
    int64_t version;
    double seconds;
    uint64_t bytes;              /* written: by this receiver or, on a sender, by all receivers */
    const uint64_t *route_bytes; /* `bytes`, indexed by refit_route */
    uint64_t staging_bytes;      /* the rings that this rank holds or maps */
    int32_t receivers;           /* the receiver ranks that `bytes` counts */
    const char *why;             /* why some bytes did not go direct, or "" */
    const double *phase_seconds; /* `seconds`, indexed by refit_phase */
} refit_report;

#endif
