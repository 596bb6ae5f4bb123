#include "layout/skip.h"

#include "base/error.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static refit_status add_pattern(rf_skip *skip, const char *pattern, refit_error *error)
{
    if (!pattern || strlen(pattern) > REFIT_MAX_NAME_BYTES)
        return rf_fail(error, REFIT_INVALID, "a skip pattern is NULL or longer than %d bytes",
                       REFIT_MAX_NAME_BYTES);
    RF_EACH (held, skip)
        if (strcmp(*held, pattern) == 0)
            return REFIT_OK;
    if (skip->count == REFIT_MAX_SKIP_PATTERNS)
        return rf_fail(error, REFIT_INVALID, "more than %d skip patterns; use wildcards",
                       REFIT_MAX_SKIP_PATTERNS);

    char *copy = strdup(pattern);
    if (copy && RF_APPEND(skip, copy))
        return REFIT_OK;
    free(copy);
    return rf_fail_memory(error, "skip patterns");
}

refit_status rf_skip_add(rf_skip *skip, const char *const *patterns, size_t count,
                         refit_error *error)
{
    for (size_t i = 0; i < count; i++)
        RF_TRY(add_pattern(skip, patterns ? patterns[i] : NULL, error));
    return REFIT_OK;
}

refit_status rf_skip_merge(rf_skip *skip, const rf_skip *other, refit_error *error)
{
    return rf_skip_add(skip, (const char *const *)other->items, other->count, error);
}

bool rf_skip_matches(const rf_skip *skip, const char *name)
{
    RF_EACH (pattern, skip)
        if (fnmatch(*pattern, name, FNM_NOESCAPE) == 0)
            return true;
    return false;
}

void rf_skip_free(rf_skip *skip)
{
    RF_EACH (pattern, skip)
        free(*pattern);
    free(skip->items);
    *skip = (rf_skip){0};
}
