#include "copy/pool.h"

#include "base/array.h"
#include "base/system.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

struct rf_pool {
    pthread_mutex_t lock;
    pthread_cond_t wanted, idle;
    pthread_t helpers[RF_POOL_MAX_THREADS - 1];
    int started;
    int spread, avoided_core; /* that many helpers are kept off that core */
    int vacancies;            /* helpers that may still join the job */
    int working;
    bool stopping;

    rf_task *task;
    void *context;
    size_t count;
    size_t parts;
    atomic_size_t taken[RF_POOL_MAX_THREADS]; /* tasks, from each part */
};

/* A thread starts on the part that belongs to its core, and then helps with the others. So one
 * core tends to pack and unpack the same stretch of a ring, which then never leaves its cache. */
static void run_tasks(rf_pool *pool)
{
    size_t home = (size_t)sched_getcpu();
    for (size_t turn = 0; turn < pool->parts; turn++) {
        size_t part = (home + turn) % pool->parts;
        size_t first = pool->count * part / pool->parts,
               end = pool->count * (part + 1) / pool->parts;
        for (size_t index; (index = first + pool->taken[part]++) < end;)
            pool->task(pool->context, index);
    }
}

static void *help(void *argument)
{
    rf_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        if (pool->vacancies == 0) {
            pthread_cond_wait(&pool->wanted, &pool->lock);
            continue;
        }
        pool->vacancies--;
        pool->working++;
        pthread_mutex_unlock(&pool->lock);
        run_tasks(pool);
        pthread_mutex_lock(&pool->lock);
        if (--pool->working == 0)
            pthread_cond_signal(&pool->idle);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

rf_pool *rf_pool_create(void)
{
    rf_pool *pool = malloc(sizeof *pool);
    if (pool)
        *pool = (rf_pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .wanted = PTHREAD_COND_INITIALIZER,
                          .idle = PTHREAD_COND_INITIALIZER};
    return pool;
}

void rf_pool_destroy(rf_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->wanted);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->started; i++)
        pthread_join(pool->helpers[i], NULL);
    free(pool);
}

/* Keeps the helpers off the caller's core. The scheduler likes to wake a thread where its waker
 * runs, and a job is over long before it would be moved. */
static void spread_helpers(rf_pool *pool)
{
    int core = sched_getcpu();
    cpu_set_t others;
    if ((core == pool->avoided_core && pool->spread == pool->started) ||
        sched_getaffinity(0, sizeof others, &others) != 0)
        return;
    CPU_CLR((size_t)core, &others);
    for (int i = 0; i < pool->started; i++)
        pthread_setaffinity_np(pool->helpers[i], sizeof others, &others);
    pool->avoided_core = core;
    pool->spread = pool->started;
}

static void call_helpers(rf_pool *pool, int helpers)
{
    while (pool->started < helpers &&
           rf_thread_start(&pool->helpers[pool->started], "refit-copy", help, pool) == 0)
        pool->started++;
    spread_helpers(pool);
    pthread_mutex_lock(&pool->lock);
    pool->vacancies = helpers;
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < helpers; i++)
        pthread_cond_signal(&pool->wanted);
}

/* A helper that has not woken by now is not waited for: no task is left for it. */
static void dismiss_helpers(rf_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->vacancies = 0;
    while (pool->working > 0)
        pthread_cond_wait(&pool->idle, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

void rf_pool_run(rf_pool *pool, int threads, size_t count, rf_task *task, void *context)
{
    pool->task = task;
    pool->context = context;
    pool->count = count;
    int helpers = (int)RF_MIN((size_t)RF_MIN(threads, RF_POOL_MAX_THREADS), count) - 1;
    pool->parts = (size_t)helpers + 1;
    for (size_t part = 0; part < pool->parts; part++)
        pool->taken[part] = 0;
    if (helpers > 0)
        call_helpers(pool, helpers);
    run_tasks(pool);
    if (helpers > 0)
        dismiss_helpers(pool);
}
