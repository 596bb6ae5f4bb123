/* A trial: an update with one fault, then one without. Its name is SCENARIO/RANK/FAULT/N, as in
 * "2to2+1.network.stream.later/3/kill/17". */
#ifndef FAULTS_TRIAL_H
#define FAULTS_TRIAL_H

#include "fault.h"

typedef struct trial {
    const char *scenario; /* a job's name, and then ".first" or ".later" */
    fault fault;
    double kill_limit; /* seconds */
    bool verbose;
} trial;

typedef struct trial_result {
    bool passed, struck;
    int events; /* that the fault could have struck */
    double kill_seconds;
} trial_result;

/* Prints the trial if it fails. */
trial_result trial_run(trial given);

#endif
