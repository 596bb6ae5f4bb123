/* For ThreadSanitizer: every rank of a job in one process, while other threads use the calls that
 * any thread may make. */
#include "rank.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define UPDATES_A_LIFE 4
#define LIVES 2
#define SIDE_FOR_COPY_THREADS 640

typedef struct actor {
    rank self;
    pthread_t thread, meddler;
    pthread_barrier_t *everyone;
    pthread_mutex_t invalidating;
    atomic_bool watched, may_invalidate;
    bool failed;
} actor;

/* The lock is taken only to invalidate, so it orders nothing that `state` does. */
static void *meddle(void *argument)
{
    actor *one = argument;
    refit_receiver *receiver = one->self.receiver;
    while (one->watched) {
        int64_t version;
        poll(&(struct pollfd){plugin()->fileno(receiver), 0, 0}, 1, 1);
        refit_state state = plugin()->state(receiver, &version);
        if (state != REFIT_TORN || !one->may_invalidate)
            continue;
        pthread_mutex_lock(&one->invalidating);
        if (one->may_invalidate)
            plugin()->invalidate(receiver);
        pthread_mutex_unlock(&one->invalidating);
    }
    return NULL;
}

/* The second update of a life is invalidated as it is written, and may fail. */
static void take_turn(actor *one, int64_t version)
{
    bool disturbed = version % UPDATES_A_LIFE == 2;
    pthread_mutex_lock(&one->invalidating);
    one->may_invalidate = disturbed;
    pthread_mutex_unlock(&one->invalidating);
    pthread_barrier_wait(one->everyone);
    outcome seen = rank_update(&one->self, version);
    if (disturbed || (seen.status == REFIT_OK && seen.truthful && !seen.off_route))
        return;
    one->failed = true;
    printf("update %ld failed: %s\n", version, seen.text);
}

static void *act(void *argument)
{
    actor *one = argument;
    for (int64_t version = 0; version < (int64_t)LIVES * UPDATES_A_LIFE;) {
        require(rank_open(&one->self).status == REFIT_OK, "opening a rank");
        one->watched = !one->self.role.sends;
        require(pthread_create(&one->meddler, NULL, meddle, one) == 0, "starting a thread");
        for (int turn = 0; turn < UPDATES_A_LIFE; turn++)
            take_turn(one, ++version);
        one->watched = false;
        pthread_join(one->meddler, NULL);
        rank_close(&one->self);
        pthread_barrier_wait(one->everyone);
    }
    return NULL;
}

static bool run(job *work)
{
    static actor actors[MOST_RANKS];
    pthread_barrier_t everyone;
    pthread_barrier_init(&everyone, NULL, (unsigned)job_size(work));
    for (int index = 0; index < job_size(work); index++) {
        actor *one = &actors[index];
        *one = (actor){.everyone = &everyone, .invalidating = PTHREAD_MUTEX_INITIALIZER};
        rank_init(&one->self, work, index, NULL);
        require(pthread_create(&one->thread, NULL, act, one) == 0, "starting a thread");
    }
    bool passed = true;
    for (actor *one = actors; one < actors + job_size(work); one++) {
        pthread_join(one->thread, NULL);
        rank_free(&one->self);
        passed &= !one->failed;
    }
    pthread_barrier_destroy(&everyone);
    return passed;
}

int main(int argc, char **argv)
{
    int failures = 0;
    if (argc < 2) {
        fputs("usage: races JOB...\n", stderr);
        return 2;
    }
    for (int index = 1; index < argc; index++) {
        job work;
        require(job_parse(&work, argv[index]), argv[index]);
        work.side = SIDE_FOR_COPY_THREADS;
        job_place(&work);
        bool passed = run(&work);
        job_clear(&work);
        printf("%s: %s\n", argv[index], passed ? "passed" : "FAILED");
        failures += !passed;
    }
    return failures > 0;
}
