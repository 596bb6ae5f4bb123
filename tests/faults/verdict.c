#include "verdict.h"

#include <signal.h>
#include <sys/wait.h>

#define EXPECT(team, index, condition, complaint)                                                  \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return crew_complain(team, index, complaint);                                          \
    } while (0)

static bool is_ready_at(const outcome *seen, int64_t version)
{
    return seen->state == REFIT_READY && seen->version == version;
}

static bool check_push(crew *team, int index)
{
    const job *work = &team->work;
    if (team->members[index].outcome.status != REFIT_OK)
        return true;
    EXPECT(team, index, team->members[index].outcome.receivers == work->receivers,
           "pushed with success, but not to every receiver");
    for (int other = work->senders; other < job_size(work); other++) {
        const member *receiver = &team->members[other];
        EXPECT(team, other, receiver->pid == 0 || is_ready_at(&receiver->outcome, team->version),
               "lacks an update that was pushed with success");
    }
    return true;
}

static bool check_pull(crew *team, int index, int64_t old)
{
    const outcome *seen = &team->members[index].outcome;
    EXPECT(team, index, seen->truthful, "does not hold what its state says");
    EXPECT(team, index, (seen->status == REFIT_OK) == is_ready_at(seen, team->version),
           "returned a status that its state belies");
    EXPECT(team, index,
           seen->status == REFIT_OK || seen->state == REFIT_TORN || seen->version == old,
           "is not torn, and has neither version");
    for (int mate = index - job_role(&team->work, index).rank; mate < index; mate++) {
        const member *other = &team->members[mate];
        EXPECT(team, index,
               other->pid == 0 || seen->state == REFIT_TORN || other->outcome.state == REFIT_TORN ||
                   other->outcome.version == seen->version,
               "is at another version than its mate");
    }
    return true;
}

static bool check_survivor(crew *team, int index, int64_t old)
{
    const member *one = &team->members[index];
    EXPECT(team, index, one->pid != 0, "crashed");
    EXPECT(team, index, one->outcome.status == REFIT_OK || one->outcome.text[0],
           "failed without a text");
    EXPECT(team, index, !one->outcome.off_route, "took another route");
    return index < team->work.senders ? check_push(team, index) : check_pull(team, index, old);
}

bool verdict_success(crew *team)
{
    for (int index = 0; index < job_size(&team->work); index++)
        EXPECT(team, index, team->members[index].outcome.status == REFIT_OK, "failed");
    return verdict_survival(team, (fault){.victim = -1}, NO_VERSION);
}

bool verdict_survival(crew *team, fault what, int64_t old)
{
    const job *work = &team->work;
    for (int index = 0; index < job_size(work); index++) {
        const member *one = &team->members[index];
        if (index == what.victim && what.kind == KILL && WTERMSIG(one->wait_status) == SIGKILL)
            continue;
        if (!check_survivor(team, index, old))
            return false;
        EXPECT(team, index,
               what.victim < work->senders || one->outcome.state != REFIT_TORN ||
                   job_role(work, index).engine == job_role(work, what.victim).engine,
               "was torn by another engine's failure");
    }
    return true;
}

bool verdict_promptness(crew *team, double limit, double *seconds)
{
    *seconds = 0;
    for (int index = 0; team->board->struck_offered && index < job_size(&team->work); index++) {
        const member *one = &team->members[index];
        refit_status status = one->outcome.status;
        if (one->pid == 0 || status == REFIT_OK || status == REFIT_NO_UPDATE)
            continue;
        double taken = one->returned_at - team->board->struck_at;
        *seconds = taken > *seconds ? taken : *seconds;
        EXPECT(team, index, status != REFIT_TIMEOUT, "took a kill for a stall");
        EXPECT(team, index, taken <= limit, "was slow to report a kill");
    }
    return true;
}
