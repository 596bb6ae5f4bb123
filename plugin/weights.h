/* The state of a receiver's weights. Any thread may read or invalidate it, even during a pull. */
#ifndef RF_WEIGHTS_H
#define RF_WEIGHTS_H

#include "layout/layout.h"
#include "plan/problems.h"

#include <refit/plugin.h>
#include <stdatomic.h>

typedef struct rf_weights {
    _Atomic int64_t version; /* negative unless ready */
    uint64_t update; /* the ticket of the one that made them ready; versions may be used again */
    bool unrepaired; /* an update began writing, and none has committed since */
    rf_skip spared;  /* the names that it left alone */
} rf_weights;

void rf_weights_invalidate(rf_weights *weights);
refit_state rf_weights_state(const rf_weights *weights, int64_t *version);

/* Lists the pieces that an earlier update may have left half-written, and that `skip` names. */
void rf_weights_check_repair(const rf_weights *weights, const rf_layout *layout,
                             const rf_skip *skip, rf_problems *problems);

/* Lists a problem if `skip` makes the update partial, and the weights are not those of `base`. */
void rf_weights_check_base(const rf_weights *weights, const rf_skip *skip, uint64_t base,
                           rf_problems *problems);

/* Call before the first write of an update that leaves out `skip`, or on finding such an
 * update's weights wrong. */
refit_status rf_weights_tear(rf_weights *weights, const rf_skip *skip, refit_error *error);

/* Fails if they were invalidated since they were torn. */
refit_status rf_weights_commit(rf_weights *weights, int64_t version, uint64_t update,
                               refit_error *error);

void rf_weights_free(rf_weights *weights);

#endif
