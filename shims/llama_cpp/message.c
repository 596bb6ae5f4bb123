#include "message.h"

#include <stdarg.h>
#include <stdio.h>

void shim_log(const char *format, ...)
{
    refit_error line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.message, sizeof line.message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "librefit: %s\n", line.message);
}

void shim_explain(refit_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}
