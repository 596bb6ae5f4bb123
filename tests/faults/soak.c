/* Runs many updates, with aborts and reconnections, and checks that no rank grows. */
#include "process.h"
#include "verdict.h"

#include <stdio.h>
#include <stdlib.h>

#define USAGE "usage: soak UPDATES UPSETS JOB...\n"
#define LATEST_ABORT 8

typedef long census[MOST_RANKS][RESOURCES];

static const char *const resource_names[] = {"KiB resident", "descriptors", "threads", "mappings"};

/* The C library keeps the most memory that each link's queues ever held, and a few stacks and heaps
 * of threads that have ended. */
static long allowed_growth(const job *work, resource what)
{
    if (what == RESIDENT_KIB)
        return 1024 + 256L * work->receivers;
    return what == MAPPINGS ? 12 : 0;
}

static bool succeed(crew *team)
{
    return crew_update(team) && verdict_success(team);
}

static bool reconnect(crew *team, int index)
{
    /* A trainer's ranks restart together. */
    int first = index < team->work.senders ? 0 : index;
    int end = index < team->work.senders ? team->work.senders : index + 1;
    while (first < end)
        if (!crew_close(team, first++))
            return false;
    return true;
}

static bool abort_update(crew *team, int index, int at, int *aborts)
{
    bool struck;
    fault what = {index, ABORT, at};
    if (!crew_update_with(team, what, &struck) || !verdict_survival(team, what, team->version - 1))
        return false;
    *aborts += team->members[index].outcome.status == REFIT_INTERRUPTED;
    return true;
}

/* Each rank in turn aborts an update, and then each in turn closes and opens again. */
static bool upset(crew *team, int turn, int *aborts)
{
    int size = job_size(&team->work), index = turn % size, lap = turn / size;
    bool done = lap % 2 ? reconnect(team, index)
                        : abort_update(team, index, 1 + lap / 2 % LATEST_ABORT, aborts);
    return done && crew_muster(team) && succeed(team);
}

static bool run_stretch(crew *team, int updates, int upsets, int *aborts)
{
    int64_t start = team->version;
    for (int turn = 0; turn < upsets; turn++) {
        if (!upset(team, turn, aborts))
            return false;
        while (team->version - start < (int64_t)updates * (turn + 1) / upsets)
            if (!succeed(team))
                return false;
    }
    return true;
}

/* A sender lets go of a receiver that has left only inside a push, once it is sure. */
static bool take_census(crew *team, census counts)
{
    for (int round = 0; round < 2; round++) {
        team->board->skipped++;
        if (!succeed(team))
            return false;
        crew_settle(team);
    }
    for (int index = 0; index < job_size(&team->work); index++)
        for (int what = 0; what < RESOURCES; what++)
            counts[index][what] = process_count(team->members[index].pid, (resource)what);
    return true;
}

static bool stayed_flat(crew *team, census before, census after)
{
    bool flat = true;
    for (int what = 0; what < RESOURCES; what++) {
        int worst = 0;
        for (int index = 0; index < job_size(&team->work); index++)
            if (after[index][what] - before[index][what] > after[worst][what] - before[worst][what])
                worst = index;
        printf("  %s of the rank that grew most: %ld, then %ld\n", resource_names[what],
               before[worst][what], after[worst][what]);
        if (after[worst][what] - before[worst][what] > allowed_growth(&team->work, (resource)what))
            flat = crew_complain(team, worst, "grew");
    }
    return flat;
}

static bool soak(crew *team, const char *name, int updates, int upsets)
{
    static census before, after;
    int aborts = 0;
    /* The first half brings the heaps to their working size. */
    if (!succeed(team) || !run_stretch(team, updates / 2, upsets / 2, &aborts) ||
        !take_census(team, before) || !run_stretch(team, updates / 2, upsets / 2, &aborts) ||
        !take_census(team, after))
        return false;
    printf("%s: %ld updates; %d upsets, of which %d ended an update\n", name, team->version, upsets,
           aborts);
    return stayed_flat(team, before, after) && crew_dismiss(team);
}

int main(int argc, char **argv)
{
    int failures = 0;
    if (argc < 4) {
        fputs(USAGE, stderr);
        return 2;
    }
    for (int index = 3; index < argc; index++) {
        job work;
        require(job_parse(&work, argv[index]), argv[index]);
        crew team;
        crew_start(&team, &work);
        if (!soak(&team, argv[index], (int)strtol(argv[1], NULL, 10),
                  (int)strtol(argv[2], NULL, 10))) {
            failures++;
            printf("FAILED ");
            crew_print(&team, argv[index]);
        }
        crew_end(&team);
    }
    return failures > 0;
}
