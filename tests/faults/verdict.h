/* What is promised of an update. Each complains and returns false if the promise is broken. */
#ifndef FAULTS_VERDICT_H
#define FAULTS_VERDICT_H

#include "crew.h"

/* The last update succeeded on every rank. */
bool verdict_success(crew *team);

/* It ended as an update may that met this fault. `old` is the version that all held before. */
bool verdict_survival(crew *team, fault what, int64_t old);

/* Gives the time from a kill to the last error, or 0 if the victim was not known to all by then. */
bool verdict_promptness(crew *team, double limit, double *seconds);

#endif
