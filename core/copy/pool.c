#include "copy/pool.h"

#include "base/array.h"
#include "base/system.h"

#include <stdatomic.h>
#include <stdlib.h>

struct rf_pool {
    pthread_mutex_t lock;
    pthread_cond_t wanted, idle;
    pthread_t helpers[RF_POOL_MAX_THREADS - 1];
    int started;
    int vacancies; /* helpers that may still join the job */
    int working;
    bool stopping;

    rf_task *task;
    void *context;
    size_t count;
    atomic_size_t next;
};

static void run_tasks(rf_pool *pool)
{
    for (size_t index; (index = pool->next++) < pool->count;)
        pool->task(pool->context, index);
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

static void call_helpers(rf_pool *pool, int helpers)
{
    while (pool->started < helpers &&
           rf_thread_start(&pool->helpers[pool->started], "refit-copy", help, pool) == 0)
        pool->started++;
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
    pool->next = 0;
    int helpers = (int)RF_MIN((size_t)RF_MIN(threads, RF_POOL_MAX_THREADS), count) - 1;
    if (helpers > 0)
        call_helpers(pool, helpers);
    run_tasks(pool);
    if (helpers > 0)
        dismiss_helpers(pool);
}
