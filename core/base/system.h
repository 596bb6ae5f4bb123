/* The clock, random ids, loaded libraries, and threads that stay out of the host process's way. */
#ifndef RF_SYSTEM_H
#define RF_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Monotonic seconds. */
double rf_now(void);

/* A random id from 1 to 2^62, so that counting up from it never reaches 0 or overflows. */
uint64_t rf_random_id(void);

/* The cores that this thread may run on. */
int rf_core_count(void);

typedef struct rf_symbol {
    const char *name;
    void *home; /* of the pointer to set */
} rf_symbol;

/* Looks up a list that ends with a NULL name. False if `library` is NULL or lacks one. */
bool rf_find_symbols(void *library, const rf_symbol *symbols);

/* Starts a thread with every signal blocked. Returns 0 or an errno value. */
int rf_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

#endif
