#include "node/log.h"

#include <stdarg.h>
#include <stdio.h>

void rf_log_write(rf_log *log, refit_log_level level, const char *format, ...)
{
    if (!log->hook)
        return;
    rf_log_line *line = &log->held[log->held_count++ % RF_HELD_LINES];
    line->level = level;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line->text, sizeof line->text, format, arguments);
    va_end(arguments);
    if (log->attended)
        rf_log_attend(log);
}

void rf_log_attend(rf_log *log)
{
    size_t first = log->held_count > RF_HELD_LINES ? log->held_count - RF_HELD_LINES : 0;
    for (size_t index = first; index < log->held_count; index++) {
        const rf_log_line *line = &log->held[index % RF_HELD_LINES];
        log->hook(log->context, line->level, line->text);
    }
    log->held_count = 0;
    log->attended = true;
}
