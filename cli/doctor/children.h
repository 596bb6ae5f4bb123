/* Checks run in child processes. A driver that crashes or hangs is then only a finding, and the
 * parent, which never touches CUDA, stays fit to fork. */
#ifndef CLI_DOCTOR_CHILDREN_H
#define CLI_DOCTOR_CHILDREN_H

#include <refit/types.h>

#define MOST_CHILDREN 3

typedef refit_status child_job(void *state, int index, refit_error *error);

/* Runs `job` in `count` children at once. They share the `size` bytes at `state`, and the caller
 * gets back what they wrote. The first to fail ends the others, and gives the error. */
bool run_children(child_job *job, int count, void *state, size_t size, refit_error *error);

/* Writes the cause, and returns REFIT_SYSTEM. */
__attribute__((format(printf, 2, 3))) refit_status explain(refit_error *error, const char *format,
                                                           ...);

#endif
