#include "trial.h"

#include "verdict.h"

#include <stdio.h>
#include <string.h>

static bool judge_fault(crew *team, trial given, trial_result *result)
{
    fault_kind kind = given.fault.kind;
    if (!result->struck || kind == DELAY)
        return verdict_success(team);
    return verdict_survival(team, given.fault, team->version - 1) &&
           (kind != KILL || verdict_promptness(team, given.kill_limit, &result->kill_seconds));
}

static bool play(crew *team, trial given, const char *name, trial_result *result)
{
    if (strstr(given.scenario, ".later") && !(crew_update(team) && verdict_success(team)))
        return false;
    bool returned = crew_update_with(team, given.fault, &result->struck);
    result->events = team->board->events;
    if (!returned || !judge_fault(team, given, result))
        return false;
    if (given.verbose)
        crew_print(team, name);
    if (result->struck && !(crew_muster(team) && crew_update(team) && verdict_success(team)))
        return false;
    return crew_dismiss(team);
}

trial_result trial_run(trial given)
{
    char name[128];
    snprintf(name, sizeof name, "%s/%d/%s/%d", given.scenario, given.fault.victim,
             fault_names[given.fault.kind], given.fault.at);
    job work;
    require(job_parse(&work, given.scenario), given.scenario);
    crew team;
    crew_start(&team, &work);
    trial_result result = {0};
    result.passed = play(&team, given, name, &result);
    if (!result.passed) {
        printf("FAILED ");
        crew_print(&team, name);
    }
    crew_end(&team);
    return result;
}
