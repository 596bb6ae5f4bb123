/* A trial is a small refit between processes, made so that it should take one route. */
#ifndef CLI_DOCTOR_TRIAL_H
#define CLI_DOCTOR_TRIAL_H

#include <refit/types.h>

typedef struct trial {
    const char *subject;
    refit_route route;
    refit_memory from, to; /* for a gather, a second sender is on `to` */
    bool over_nccl;        /* the network route must not fall back to TCP */
    const char *remedy;
} trial;

/* Prints the finding. True if the weights arrived by that route, and their checksums agree. */
bool trial_run(trial plan);

#endif
