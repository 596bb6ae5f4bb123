/* A progress bar on the standard error stream, for when that is a terminal. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdint.h>

void progress_start(void);

/* A refit_hooks.progress callback. */
void progress_draw(void *context, uint64_t done_bytes, uint64_t total_bytes);

void progress_clear(void);

#endif
