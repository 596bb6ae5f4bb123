#include "finding.h"

#include <stdarg.h>
#include <stdio.h>

#define COLUMNS "%-7s %-24s "

void print_finding(verdict outcome, const char *subject, const char *format, ...)
{
    static const char *const words[] = {"ok", "note", "FAILED"};
    printf(COLUMNS, words[outcome], subject);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void print_remedy(const char *text)
{
    printf(COLUMNS "remedy: %s\n", "", "", text);
}
