/* The names that an update leaves out. All zeros leaves out none. */
#ifndef RF_SKIP_H
#define RF_SKIP_H

#include "base/array.h"

#include <refit/types.h>

/* Shell patterns. */
typedef RF_ARRAY(char *) rf_patterns;

/* Copies the patterns that `held` does not have yet. */
refit_status rf_patterns_add(rf_patterns *held, const char *const *patterns, size_t count,
                             refit_error *error);
bool rf_pattern_matches(const char *pattern, const char *name);
bool rf_patterns_match(const rf_patterns *patterns, const char *name);
void rf_patterns_free(rf_patterns *patterns);

typedef struct rf_skip {
    rf_patterns names;
    rf_patterns only; /* in a partial update, which leaves out every other name too */
} rf_skip;

refit_status rf_skip_merge(rf_skip *skip, const rf_skip *other, refit_error *error);
bool rf_skip_matches(const rf_skip *skip, const char *name);
void rf_skip_free(rf_skip *skip);

#endif
