/* A thread pool that runs numbered tasks. Threads start on first need, and sleep between jobs. */
#ifndef RF_POOL_H
#define RF_POOL_H

#include <stddef.h>

#define RF_POOL_MAX_THREADS 32

typedef struct rf_pool rf_pool;
typedef void rf_task(void *context, size_t index);

/* NULL when out of memory. */
rf_pool *rf_pool_create(void);
void rf_pool_destroy(rf_pool *pool);

/* Runs tasks 0 to count - 1 on up to `threads` threads, the caller's among them, and returns when
 * all are done. If the system will not start more threads, fewer do the work. */
void rf_pool_run(rf_pool *pool, int threads, size_t count, rf_task *task, void *context);

#endif
