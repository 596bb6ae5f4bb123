#include "copy/host_executor.h"

#include "base/error.h"
#include "base/system.h"
#include "copy/pool.h"
#include "copy/walk.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    SLICE_BYTES = 128 << 20,
    TILE_BYTES = 512 << 10,
    /* A table this large would push its own writes out of the cache before anyone reads them. */
    STREAM_FROM_BYTES = 2 << 20
};

typedef struct host_executor {
    rf_executor interface;
    rf_kernel *kernel;
    rf_pool *pool;
    int cores;
} host_executor;

typedef struct job {
    const rf_run *run;
    rf_kernel *kernel;
    bool stream, hash;
    _Atomic uint64_t digest;
} job;

static void run_blocks(void *context, rf_block *blocks, size_t count)
{
    job *work = context;
    for (size_t i = 0; i < count; i++) {
        blocks[i].stream = work->stream;
        blocks[i].hash = work->hash;
    }
    uint64_t sum = work->kernel(blocks, count);
    if (work->hash)
        work->digest += sum;
}

static void run_tile(void *context, size_t index)
{
    const rf_run *run = ((job *)context)->run;
    rf_run tile = *run;
    tile.begin = rf_walk_cut(run, run->begin + index * TILE_BYTES);
    tile.end = rf_walk_cut(run, run->begin + (index + 1) * TILE_BYTES);
    rf_walk(&tile, run_blocks, context);
    rf_stream_fence();
}

static void run_job(host_executor *executor, job *work)
{
    const rf_run *run = work->run;
    int sharers = RF_MAX(run->sharers, 1);
    size_t tiles = (run->end - run->begin + TILE_BYTES - 1) / TILE_BYTES;
    work->kernel = executor->kernel;
    rf_pool_run(executor->pool, (executor->cores + sharers - 1) / sharers, tiles, run_tile, work);
}

static refit_status load_table(rf_executor *executor, rf_table *table, refit_error *error)
{
    (void)executor, (void)table, (void)error;
    return REFIT_OK;
}

static refit_status run_table(rf_executor *executor, const rf_run *run, refit_error *error)
{
    (void)error;
    job work = {.run = run, .stream = !run->read_soon && run->table->bytes >= STREAM_FROM_BYTES};
    run_job((host_executor *)executor, &work);
    return REFIT_OK;
}

static refit_status digest_box(rf_executor *executor, const rf_piece *piece, const rf_box *box,
                               refit_dtype dtype, uint64_t *digest, refit_error *error)
{
    rf_table table = {0};
    refit_status status = rf_table_for_digest(&table, piece, box, dtype, error);
    if (status == REFIT_OK) {
        job work = {.run = &(rf_run){.table = &table, .end = table.end}, .hash = true};
        run_job((host_executor *)executor, &work);
        *digest = work.digest;
    }
    rf_table_free(&table);
    return status;
}

static void destroy(rf_executor *executor)
{
    rf_pool_destroy(((host_executor *)executor)->pool);
    free(executor);
}

rf_kernel *rf_best_kernel(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq"))
        return rf_kernel_avx512;
    if (__builtin_cpu_supports("avx2"))
        return rf_kernel_avx2;
#endif
    return rf_kernel_portable;
}

refit_status rf_host_executor_create(rf_kernel *kernel, rf_executor **out, refit_error *error)
{
    host_executor *executor = malloc(sizeof *executor);
    rf_pool *pool = rf_pool_create();
    if (!executor || !pool) {
        rf_pool_destroy(pool);
        free(executor);
        return rf_fail_memory(error, "an executor");
    }
    *executor = (host_executor){
        {SLICE_BYTES, load_table, run_table, digest_box, destroy}, kernel, pool, rf_core_count()};
    *out = &executor->interface;
    return REFIT_OK;
}
