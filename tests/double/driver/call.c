#include "driver/call.h"

#include "double.h"
#include "driver/capture.h"
#include "driver/context.h"
#include "driver/device.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PAUSE_MICROSECONDS 200

typedef struct tally {
    struct tally *next;
    char name[64];
    long calls, first_failure, failures;
    int result;
} tally;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tally *tallies;
static _Thread_local const char *entered = "queued work";
static _Thread_local bool in_host_function;

bool dbl_lock(void)
{
    return pthread_mutex_lock(&lock) == 0;
}

void dbl_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void dbl_leave(const bool *held)
{
    if (*held)
        dbl_unlock();
}

static void lock_for_fork(void)
{
    dbl_lock();
}

__attribute__((constructor)) static void keep_lock_usable_after_fork(void)
{
    pthread_atfork(lock_for_fork, dbl_unlock, dbl_unlock);
}

void dbl_pause(void)
{
    dbl_unlock();
    usleep(PAUSE_MICROSECONDS);
    dbl_lock();
}

static tally *tally_of(const char *function)
{
    size_t length = strcspn(function, "_");
    for (tally *at = tallies; at; at = at->next)
        if (strlen(at->name) == length && strncmp(at->name, function, length) == 0)
            return at;
    tally *fresh = dbl_allocate(sizeof *fresh);
    snprintf(fresh->name, sizeof fresh->name, "%.*s", (int)length, function);
    fresh->next = tallies;
    return tallies = fresh;
}

void double_fail(const char *function, long nth, long times, int result)
{
    DBL_LOCKED;
    tally *counted = tally_of(function);
    counted->first_failure = counted->calls + nth;
    counted->failures = times;
    counted->result = result;
}

long double_calls(const char *function)
{
    DBL_LOCKED;
    return tally_of(function)->calls;
}

static int injected_result(const char *function)
{
    tally *counted = tally_of(function);
    long index = ++counted->calls - counted->first_failure;
    if (index < 0 || index >= counted->failures)
        return 0;
    return counted->result < 0 ? raise(-counted->result) : counted->result;
}

int dbl_enter(const char *function, dbl_needs needs)
{
    entered = function;
    DBL_RULE(!in_host_function, CUDA_ERROR_NOT_PERMITTED, "called from a host function");
    DBL_TRY(injected_result(function));
    if (needs >= DBL_NEEDS_INIT)
        DBL_TRY(dbl_check_initialised());
    if (needs >= DBL_NEEDS_CONTEXT)
        DBL_TRY(dbl_check_current());
    if (needs >= DBL_NEEDS_NO_CAPTURE)
        DBL_TRY(dbl_capture_check_unsafe());
    return 0;
}

void dbl_complain(const char *format, ...)
{
    char text[512], line[640];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(line, sizeof line, "double: process %d: %s: %s\n", (int)getpid(), entered, text);
    fputs(line, stderr);

    const char *path = getenv("DOUBLE_LOG");
    int log = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (log < 0 || write(log, line, strlen(line)) < 0)
        abort();
    close(log);
}

void dbl_call_back(CUhostFn function, void *data)
{
    in_host_function = true;
    dbl_unlock();
    function(data);
    dbl_lock();
    in_host_function = false;
}

double dbl_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void *dbl_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory)
        abort();
    return memory;
}
