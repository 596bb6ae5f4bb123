/* Executors run copy tables. There is one for each kind of memory, used by one thread at a time. */
#ifndef RF_EXECUTOR_H
#define RF_EXECUTOR_H

#include "copy/table.h"

/* A range of a table's positions. */
typedef struct rf_run {
    const rf_table *table;
    uint64_t begin, end;
    uintptr_t to_shift, from_shift; /* added to the addresses, to put the stream in a ring slot */
    bool read_soon; /* what is written will be read at once, so it should stay in the cache */
    int sharers;    /* it may use one in this many of the cores */
    bool queued;    /* on a GPU, only put it on the executor's stream, which the caller watches */
} rf_run;

typedef struct rf_executor rf_executor;

struct rf_executor {
    uint64_t slice_bytes; /* what it writes in a few milliseconds */

    /* Makes a finished table that is not empty ready to run. */
    refit_status (*load)(rf_executor *executor, rf_table *table, refit_error *error);

    /* When it returns, the reads are over and every thread and process can see the writes. */
    refit_status (*run)(rf_executor *executor, const rf_run *run, refit_error *error);

    /* Hashes a box of a local piece as if cast to `dtype`. Each element is hashed with its place
     * in the whole tensor, and the hashes are added, so the sum over any tiling is the same. */
    refit_status (*digest)(rf_executor *executor, const rf_piece *piece, const rf_box *box,
                           refit_dtype dtype, uint64_t *digest, refit_error *error);

    void (*destroy)(rf_executor *executor);
};

#endif
