#include "gate.h"

#include "message.h"

#include <pthread.h>
#include <time.h>

enum {
    NANOSECONDS = 1000000000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool closed, overdue, occupied, decode_waits;
static uint64_t openings;

/* Written under the lock, and read without it. */
static _Atomic int64_t generation;
static _Atomic bool torn, shut_down;

static void announce_and_unlock(void)
{
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static struct timespec from_now(double seconds)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t nanoseconds = now.tv_nsec + (int64_t)(seconds * NANOSECONDS);
    return (struct timespec){now.tv_sec + nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS};
}

bool gate_close(double patience)
{
    struct timespec deadline = from_now(patience);
    pthread_mutex_lock(&lock);
    closed = true;
    while (occupied && !shut_down) {
        if (overdue) {
            pthread_cond_wait(&changed, &lock);
        } else if (pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline)) {
            overdue = true;
            shim_log("failing the requests that still run after REFIT_DRAIN (%g s)", patience);
        }
    }
    pthread_mutex_unlock(&lock);
    return !shut_down;
}

void gate_open(gate_outcome outcome)
{
    pthread_mutex_lock(&lock);
    if (outcome != GATE_UNCHANGED) {
        generation++;
        torn = outcome == GATE_TORN;
    }
    /* Whoever waited goes next, even if another update follows at once. */
    openings++;
    occupied |= decode_waits;
    closed = overdue = false;
    announce_and_unlock();
}

void gate_await_opening(void)
{
    pthread_mutex_lock(&lock);
    for (uint64_t seen = openings; closed && openings == seen;)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

bool gate_enter(void)
{
    pthread_mutex_lock(&lock);
    bool too_late = occupied && overdue;
    decode_waits = true;
    while (closed && !occupied)
        pthread_cond_wait(&changed, &lock);
    decode_waits = false;
    occupied = true;
    pthread_mutex_unlock(&lock);
    return !too_late && !torn;
}

void gate_leave(void)
{
    pthread_mutex_lock(&lock);
    occupied = false;
    announce_and_unlock();
}

int64_t gate_generation(void)
{
    return generation;
}

bool gate_is_torn(void)
{
    return torn;
}

void gate_shut_down(void)
{
    pthread_mutex_lock(&lock);
    shut_down = true;
    announce_and_unlock();
}

bool gate_is_shut_down(void)
{
    return shut_down;
}
