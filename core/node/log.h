/* Lines for the caller's `log` hook. It may run only inside the caller's own call, so what happens
 * at other times is held until the next. All zeros is a log with no hook. */
#ifndef RF_LOG_H
#define RF_LOG_H

#include "base/error.h"

#define RF_HELD_LINES 8

typedef struct rf_log_line {
    refit_log_level level;
    char text[600];
} rf_log_line;

typedef struct rf_log {
    refit_log_hook *hook;
    void *context;
    bool attended;
    rf_log_line held[RF_HELD_LINES]; /* the latest ones */
    size_t held_count;
} rf_log;

void rf_log_write(rf_log *log, refit_log_level level, const char *format, ...) RF_PRINTF(3);

/* Passes on what is held, and then every line until `attended` is cleared. */
void rf_log_attend(rf_log *log);

#endif
