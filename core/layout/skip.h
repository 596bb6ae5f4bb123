/* Shell patterns of names that an update leaves out. All zeros is the empty set. */
#ifndef RF_SKIP_H
#define RF_SKIP_H

#include "base/array.h"

#include <refit/types.h>

typedef RF_ARRAY(char *) rf_skip;

/* Copies the patterns that `skip` does not hold yet. */
refit_status rf_skip_add(rf_skip *skip, const char *const *patterns, size_t count,
                         refit_error *error);
refit_status rf_skip_merge(rf_skip *skip, const rf_skip *other, refit_error *error);

bool rf_skip_matches(const rf_skip *skip, const char *name);
void rf_skip_free(rf_skip *skip);

#endif
