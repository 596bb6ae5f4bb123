#include "trial.h"

#include "children.h"
#include "finding.h"
#include "ranks.h"

#include <errno.h>
#include <ftw.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool run_ranks(trial_state *state, refit_error *error)
{
    return run_children(trial_rank_run, trial_rank_count(state->plan), state, sizeof *state, error);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    (void)file, (void)kind, (void)walk;
    return remove(path);
}

static bool run_in_a_folder(trial_state *state, refit_error *error)
{
    const char *parent = getenv("TMPDIR");
    parent = parent && parent[0] ? parent : "/tmp";
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/refit-XXXXXX", parent);
    if (!mkdtemp(folder)) {
        explain(error, "making a folder in %s: %s; set TMPDIR", parent, strerror(errno));
        return false;
    }
    snprintf(state->endpoint, sizeof state->endpoint, "ipc://%s/refit", folder);
    bool succeeded = run_ranks(state, error);
    nftw(folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
    return succeeded;
}

/* A socket that is bound but does not listen keeps the port for the sender. */
static bool run_on_the_loopback(trial_state *state, refit_error *error)
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int keeper = socket(AF_INET, SOCK_STREAM, 0), probe = socket(AF_INET, SOCK_DGRAM, 0);
    bool ready = keeper >= 0 && probe >= 0 &&
                 setsockopt(keeper, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                 bind(keeper, (struct sockaddr *)&place, sizeof place) == 0 &&
                 getsockname(keeper, (struct sockaddr *)&place, &(socklen_t){sizeof place}) == 0 &&
                 connect(probe, (struct sockaddr *)&place, sizeof place) == 0 &&
                 make_key(state->key);
    if (!ready)
        explain(error, "using a port at 127.0.0.1: %s", strerror(errno));
    close(probe);
    snprintf(state->endpoint, sizeof state->endpoint, "tcp://127.0.0.1:%d", ntohs(place.sin_port));
    bool succeeded = ready && run_ranks(state, error);
    close(keeper);
    return succeeded;
}

/* Only the report's reason says what carried the network route. */
static bool took_its_route(const trial_state *state)
{
    return state->route_bytes[state->plan->route] > 0 &&
           (!state->plan->over_nccl || strstr(state->why, "over NCCL"));
}

bool trial_run(trial plan)
{
    trial_state state = {.plan = &plan};
    refit_error error;
    bool arrived = plan.route == REFIT_ROUTE_NETWORK ? run_on_the_loopback(&state, &error)
                                                     : run_in_a_folder(&state, &error);
    if (arrived && took_its_route(&state)) {
        print_finding(VERDICT_OK, plan.subject, "a trial refit arrived intact");
        return true;
    }
    if (arrived)
        print_finding(VERDICT_NOTE, plan.subject, "a trial refit went another way: %s", state.why);
    else
        print_finding(VERDICT_FAILED, plan.subject, "%s", error.message);
    print_remedy(plan.remedy);
    return false;
}
