#include "base/system.h"

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

double rf_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

uint64_t rf_random_id(void)
{
    /* Ids are unique, not secret, so the clock will do where a sandbox denies entropy. */
    uint64_t bits = 0;
    if (getentropy(&bits, sizeof bits) != 0)
        bits = (uint64_t)(rf_now() * 1e9) * UINT64_C(0x9e3779b97f4a7c15) + (uint64_t)getpid();
    return (bits >> 2) + 1;
}

int rf_core_count(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return CPU_SETSIZE; /* it fails only when there are more cores than the set holds */
    return CPU_COUNT(&allowed);
}

bool rf_find_symbols(void *library, const rf_symbol *symbols)
{
    for (; symbols->name; symbols++)
        if (!library || !(*(void **)symbols->home = dlsym(library, symbols->name)))
            return false;
    return true;
}

int rf_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int result = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result == 0)
        pthread_setname_np(*thread, name);
    return result;
}
