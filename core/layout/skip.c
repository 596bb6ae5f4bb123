#include "layout/skip.h"

#include "base/error.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static refit_status add_pattern(rf_patterns *held, const char *pattern, refit_error *error)
{
    if (!pattern || strlen(pattern) > REFIT_MAX_NAME_BYTES)
        return rf_fail(error, REFIT_INVALID, "a pattern is NULL or longer than %d bytes",
                       REFIT_MAX_NAME_BYTES);
    RF_EACH (each, held)
        if (strcmp(*each, pattern) == 0)
            return REFIT_OK;
    if (held->count == REFIT_MAX_SKIP_PATTERNS)
        return rf_fail(error, REFIT_INVALID, "more than %d patterns; use wildcards",
                       REFIT_MAX_SKIP_PATTERNS);

    char *copy = strdup(pattern);
    if (copy && RF_APPEND(held, copy))
        return REFIT_OK;
    free(copy);
    return rf_fail_memory(error, "patterns");
}

refit_status rf_patterns_add(rf_patterns *held, const char *const *patterns, size_t count,
                             refit_error *error)
{
    for (size_t i = 0; i < count; i++)
        RF_TRY(add_pattern(held, patterns ? patterns[i] : NULL, error));
    return REFIT_OK;
}

bool rf_pattern_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_NOESCAPE) == 0;
}

bool rf_patterns_match(const rf_patterns *patterns, const char *name)
{
    RF_EACH (pattern, patterns)
        if (rf_pattern_matches(*pattern, name))
            return true;
    return false;
}

void rf_patterns_free(rf_patterns *patterns)
{
    RF_EACH (pattern, patterns)
        free(*pattern);
    free(patterns->items);
    *patterns = (rf_patterns){0};
}

static refit_status merge_patterns(rf_patterns *held, const rf_patterns *other, refit_error *error)
{
    return rf_patterns_add(held, (const char *const *)other->items, other->count, error);
}

refit_status rf_skip_merge(rf_skip *skip, const rf_skip *other, refit_error *error)
{
    RF_TRY(merge_patterns(&skip->names, &other->names, error));
    return merge_patterns(&skip->only, &other->only, error);
}

bool rf_skip_matches(const rf_skip *skip, const char *name)
{
    return rf_patterns_match(&skip->names, name) ||
           (skip->only.count > 0 && !rf_patterns_match(&skip->only, name));
}

void rf_skip_free(rf_skip *skip)
{
    rf_patterns_free(&skip->names);
    rf_patterns_free(&skip->only);
}
