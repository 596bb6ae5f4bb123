/* The reasons to refuse an update. Each rank finds some, and all end up in one message. */
#ifndef RF_PROBLEMS_H
#define RF_PROBLEMS_H

#include "base/error.h"

typedef enum rf_problem_kind {
    RF_CONFLICT, /* shapes, types or overlaps */
    RF_UNFILLED, /* a destination with no source */
    RF_UNTAKEN,  /* a source with no taker */
    RF_PROBLEM_KINDS
} rf_problem_kind;

/* Each kind has room of its own, so that a flood of one cannot hide another. */
typedef struct rf_problem_list {
    char lines[5000]; /* each ends in a newline */
    int64_t unlisted;
} rf_problem_list;

typedef struct rf_problems {
    rf_problem_list kinds[RF_PROBLEM_KINDS];
} rf_problems;

void rf_problems_clear(rf_problems *problems);
bool rf_problems_any(const rf_problems *problems);

/* Whether a line that is added now is likely to be listed, and so is worth some effort. */
bool rf_problems_has_room(const rf_problems *problems, rf_problem_kind kind);

/* Both drop a line that is listed already. */
void rf_problems_add(rf_problems *problems, rf_problem_kind kind, const char *format, ...)
    RF_PRINTF(3);
void rf_problems_merge(rf_problems *problems, const rf_problems *other);

/* Each writes the message, and returns REFIT_MISMATCH. */
refit_status rf_problems_refuse_stream(const rf_problems *problems, refit_error *error);
refit_status rf_problems_refuse(const rf_problems *problems, const char *engine,
                                refit_error *error);

#endif
