/* The ranks of a trial: one or two senders, which each hold a part of a small tensor, and a
 * receiver of all of it. */
#ifndef CLI_DOCTOR_RANKS_H
#define CLI_DOCTOR_RANKS_H

#include "keygen.h"
#include "trial.h"

#include <limits.h>
#include <stdatomic.h>

typedef struct trial_state {
    const trial *plan;
    char endpoint[PATH_MAX + 16], key[KEY_DIGITS + 1];
    atomic_bool verified;
    /* From the receiver's report. */
    uint64_t route_bytes[REFIT_ROUTE_COUNT];
    char why[1024];
} trial_state;

int trial_rank_count(const trial *plan);

/* A `child_job` on a `trial_state`. What it opens lasts until its process ends. */
refit_status trial_rank_run(void *state, int index, refit_error *error);

#endif
