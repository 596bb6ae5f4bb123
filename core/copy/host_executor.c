#include "copy/host_executor.h"

#include "base/error.h"
#include "base/system.h"
#include "copy/hash.h"
#include "copy/pool.h"
#include "copy/walk.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    SLICE_BYTES = 128 << 20,
    TILE_BYTES = 512 << 10,
    /* A table this large would push its own writes out of the cache before anyone reads them. */
    STREAM_FROM_BYTES = 2 << 20,
    DIGEST_BATCH = 512
};

typedef struct host_executor {
    rf_executor interface;
    rf_kernel *kernel;
    rf_pool *pool;
    int cores;
} host_executor;

typedef struct job {
    const rf_run *run;
    rf_block_visitor *visit;
    rf_kernel *kernel;
    bool stream;
    _Atomic uint64_t digest;
} job;

static void run_tile(void *context, size_t index)
{
    job *work = context;
    rf_run tile = *work->run;
    tile.begin += index * TILE_BYTES;
    tile.end = RF_MIN(tile.end, tile.begin + TILE_BYTES);
    rf_walk(&tile, work->visit, work);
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

static void copy_blocks(void *context, rf_block *blocks, size_t count)
{
    const job *work = context;
    for (size_t i = 0; i < count; i++)
        blocks[i].stream = work->stream;
    work->kernel(blocks, count);
}

static refit_status load_table(rf_executor *executor, rf_table *table, refit_error *error)
{
    (void)executor, (void)table, (void)error;
    return REFIT_OK;
}

static refit_status run_table(rf_executor *executor, const rf_run *run, refit_error *error)
{
    (void)error;
    job work = {.run = run,
                .visit = copy_blocks,
                .stream = !run->read_soon && run->table->bytes >= STREAM_FROM_BYTES};
    run_job((host_executor *)executor, &work);
    return REFIT_OK;
}

/* The block's destination is never written: its addresses number the places in the tensor. */
static void digest_block(job *work, const rf_block *block)
{
    uint64_t sum = 0, values[DIGEST_BATCH] = {0};
    rf_block batch = {
        .to = {(char *)values, 0, sizeof *values, block->to.dtype}, .from = block->from, .rows = 1};
    for (int64_t row = 0; row < block->rows; row++) {
        uint64_t place = (uintptr_t)block->to.data + (uint64_t)(row * block->to.pitch);
        for (int64_t done = 0; done < block->columns; done += batch.columns) {
            batch.columns = RF_MIN(DIGEST_BATCH, block->columns - done);
            batch.from.data = block->from.data + row * block->from.pitch + done * block->from.step;
            work->kernel(&batch, 1);
            for (int64_t i = 0; i < batch.columns; i++, place += (uint64_t)block->to.step)
                sum += rf_hash_element(place, values[i]);
        }
    }
    work->digest += sum;
}

static void digest_blocks(void *context, rf_block *blocks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        digest_block(context, &blocks[i]);
}

static refit_status digest_box(rf_executor *executor, const rf_piece *piece, const rf_box *box,
                               refit_dtype dtype, uint64_t *digest, refit_error *error)
{
    rf_table table = {0};
    refit_status status = rf_table_for_digest(&table, piece, box, dtype, error);
    if (status == REFIT_OK) {
        job work = {.run = &(rf_run){.table = &table, .end = table.end}, .visit = digest_blocks};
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
