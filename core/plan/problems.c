#include "plan/problems.h"

#include "base/array.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define INDENT "    "

static const char *const headings[RF_PROBLEM_KINDS] = {
    [RF_CONFLICT] = "In conflict",
    [RF_UNFILLED] = "Held by the engine but not sent",
    [RF_UNTAKEN] = "Sent but not held by the engine",
};

void rf_problems_clear(rf_problems *problems)
{
    for (int kind = 0; kind < RF_PROBLEM_KINDS; kind++) {
        problems->kinds[kind].lines[0] = '\0';
        problems->kinds[kind].unlisted = 0;
    }
}

static bool has_any(const rf_problem_list *list)
{
    return list->lines[0] || list->unlisted > 0;
}

bool rf_problems_any(const rf_problems *problems)
{
    for (int kind = 0; kind < RF_PROBLEM_KINDS; kind++)
        if (has_any(&problems->kinds[kind]))
            return true;
    return false;
}

bool rf_problems_has_room(const rf_problems *problems, rf_problem_kind kind)
{
    return problems->kinds[kind].unlisted == 0;
}

/* Returns false if there is no room. The indent and the newline make a match a whole line. */
static bool add_line(rf_problem_list *list, const char *line, size_t length)
{
    size_t used = strlen(list->lines);
    if (memmem(list->lines, used, line, length))
        return true;
    if (used + length >= sizeof list->lines)
        return false;
    memcpy(list->lines + used, line, length);
    list->lines[used + length] = '\0';
    return true;
}

void rf_problems_add(rf_problems *problems, rf_problem_kind kind, const char *format, ...)
{
    char line[3 * REFIT_MAX_NAME_BYTES] = INDENT;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + strlen(INDENT), sizeof line - sizeof INDENT, format, arguments);
    va_end(arguments);
    rf_append(line, sizeof line, "\n");

    rf_problem_list *list = &problems->kinds[kind];
    if (!add_line(list, line, strlen(line)))
        list->unlisted++;
}

static void merge_list(rf_problem_list *list, const rf_problem_list *other)
{
    int64_t unlisted = other->unlisted;
    const char *line = other->lines;
    for (const char *end; (end = strchr(line, '\n')); line = end + 1)
        unlisted += !add_line(list, line, (size_t)(end + 1 - line));
    /* Ranks mostly report the same names, so their counts cannot be added. */
    list->unlisted = RF_MAX(list->unlisted, unlisted);
}

void rf_problems_merge(rf_problems *problems, const rf_problems *other)
{
    for (int kind = 0; kind < RF_PROBLEM_KINDS; kind++)
        merge_list(&problems->kinds[kind], &other->kinds[kind]);
}

static refit_status append_lists(const rf_problems *problems, refit_error *error)
{
    char *text = error->message;
    size_t size = sizeof error->message;
    for (int kind = 0; kind < RF_PROBLEM_KINDS; kind++) {
        const rf_problem_list *list = &problems->kinds[kind];
        if (has_any(list))
            rf_append(text, size, "  %s:\n%s", headings[kind], list->lines);
        if (list->unlisted > 0)
            rf_append(text, size, INDENT "and about %" PRId64 " more\n", list->unlisted);
    }
    rf_append(text, size, "  To leave names out on purpose, give them as `skip` patterns.");
    return REFIT_MISMATCH;
}

refit_status rf_problems_refuse(const rf_problems *problems, const char *engine, refit_error *error)
{
    rf_set_message(error, "engine '%.200s' and the trainer disagree, so nothing was written.\n",
                   engine);
    return append_lists(problems, error);
}

refit_status rf_problems_refuse_stream(const rf_problems *problems, refit_error *error)
{
    rf_set_message(error, "the engine and the stream disagree.\n");
    return append_lists(problems, error);
}
