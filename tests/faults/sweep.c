/* Strikes each rank with each kind of fault at every event, or at a seeded sample of them. */
#include "job.h"
#include "trial.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define USAGE                                                                                      \
    "usage: sweep [-j WORKERS] [-k SECONDS] [-n SAMPLES [-s SEED]] [NAME...]\n"                    \
    "  NAME is SCENARIO[/RANK[/FAULT[/N]]], as a failure prints it\n"                              \
    "  -k  the time in which a kill must be reported (10)\n"                                       \
    "  -n  run only so many trials, drawn at random\n"
#define MOST_SERIES 4096
#define MOST_FAILURES_IN_A_SERIES 3

static const char *const every_scenario[] = {
    "2to2+1.network.pieces.first", "2to2+1.bucket.delivery.first", "2to2+1.network.stream.later",
    "2to2+1.direct.pieces.later",  "1to1.nearby.verified.first",   "1to1.network.pieces.first",
    "1to1.network.delivery.later", "1to1.bucket.stream.first",     "1to1.bucket.pieces.later",
    "1to1.direct.pieces.first",
};

/* The trials that differ only in N. With `fault.at` set, only that one. */
typedef struct series {
    char scenario[64];
    fault fault;
} series;

/* Shared by the workers. */
typedef struct sweep {
    series all[MOST_SERIES];
    int count, workers, samples;
    unsigned seed;
    double kill_limit;
    atomic_int taken, failures, struck[FAULT_KINDS], timed_kills;
    atomic_long worst_kill_microseconds;
} sweep;

static int number(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

static bool add_series(sweep *run, const char *name)
{
    series one = {0};
    char victim[8] = "", kind[16] = "", at[8] = "";
    job work;
    if (sscanf(name, "%63[^/]/%7[^/]/%15[^/]/%7s", one.scenario, victim, kind, at) < 1 ||
        !job_parse(&work, one.scenario))
        return false;
    int before = run->count;
    for (int index = 0; index < job_size(&work) * FAULT_KINDS && run->count < MOST_SERIES;
         index++) {
        one.fault = (fault){index / FAULT_KINDS, (fault_kind)(index % FAULT_KINDS), number(at)};
        if ((!victim[0] || number(victim) == one.fault.victim) &&
            (!kind[0] || strcmp(kind, fault_names[one.fault.kind]) == 0))
            run->all[run->count++] = one;
    }
    return run->count > before;
}

static trial_result try_at(sweep *run, const series *one, int at)
{
    trial given = {one->scenario, one->fault, run->kill_limit, .verbose = one->fault.at > 0};
    given.fault.at = at;
    trial_result result = trial_run(given);
    run->failures += !result.passed;
    run->struck[one->fault.kind] += result.struck;
    run->timed_kills += result.kill_seconds > 0;
    long taken = (long)(result.kill_seconds * 1e6), worst = run->worst_kill_microseconds;
    while (taken > worst &&
           !atomic_compare_exchange_weak(&run->worst_kill_microseconds, &worst, taken))
        continue;
    return result;
}

/* Goes on until the update is over before the fault's turn comes. */
static void run_series(sweep *run, const series *one)
{
    if (one->fault.at > 0) {
        try_at(run, one, one->fault.at);
        return;
    }
    for (int at = 1, failures = 0; failures < MOST_FAILURES_IN_A_SERIES; at++) {
        trial_result result = try_at(run, one, at);
        failures += !result.passed;
        if (!result.struck)
            return;
    }
}

static void run_sample(sweep *run, int sample)
{
    unsigned state = run->seed * 1000003U + (unsigned)sample;
    const series *one = &run->all[rand_r(&state) % run->count];
    int events = try_at(run, one, 0).events;
    if (events > 0)
        try_at(run, one, 1 + rand_r(&state) % events);
}

static void work_through(sweep *run)
{
    for (int next; (next = run->taken++) < (run->samples ? run->samples : run->count);) {
        if (run->samples)
            run_sample(run, next);
        else
            run_series(run, &run->all[next]);
    }
}

static void run_workers(sweep *run)
{
    for (int worker = 0; worker < run->workers; worker++) {
        pid_t pid = fork();
        require(pid >= 0, "forking");
        if (pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            work_through(run);
            _exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        run->failures += status != 0;
}

static bool parse(sweep *run, int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "j:k:n:s:")) != -1;) {
        if (option == 'j')
            run->workers = number(optarg);
        else if (option == 'k')
            run->kill_limit = strtod(optarg, NULL);
        else if (option == 'n')
            run->samples = number(optarg);
        else if (option == 's')
            run->seed = (unsigned)number(optarg);
        else
            return false;
    }
    for (int index = 0; optind == argc && index < COUNT_OF(every_scenario); index++)
        add_series(run, every_scenario[index]);
    for (int index = optind; index < argc; index++)
        if (!add_series(run, argv[index]))
            return false;
    return run->workers > 0;
}

/* Returns how many faults struck. */
static int summarise(const sweep *run, double seconds)
{
    int total = 0;
    for (int kind = 0; kind < FAULT_KINDS; kind++) {
        printf("%s %d, ", fault_names[kind], run->struck[kind]);
        total += run->struck[kind];
    }
    printf("in all %d faults in %.0f s\n", total, seconds);
    printf("the slowest of %d kills was reported in %.3f s; %d trials failed\n", run->timed_kills,
           (double)run->worst_kill_microseconds * 1e-6, run->failures);
    return total;
}

int main(int argc, char **argv)
{
    sweep *run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(run != MAP_FAILED, "mapping the totals");
    run->workers = 32;
    run->kill_limit = 10;
    if (!parse(run, argc, argv)) {
        fputs(USAGE, stderr);
        return 2;
    }
    double start = real_now();
    run_workers(run);
    return summarise(run, real_now() - start) == 0 || run->failures > 0;
}
