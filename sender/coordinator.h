/* A push on sender rank 0, which serves receivers as every rank does and also runs the update. */
#ifndef RF_COORDINATOR_H
#define RF_COORDINATOR_H

#include "roster.h"
#include "station.h"

/* What rank 0 keeps from one push to the next. */
typedef struct rf_coordinator {
    rf_roster roster;
    int quorum; /* `receivers` until a version has been published, and then 1 */
    int64_t last_version;
    uint64_t last_ticket; /* of the last push, however it ended: a partial update builds on that */
} rf_coordinator;

/* `status` is how the push has gone so far: a failure is only passed on. `*version` is the one
 * asked for, then the one sent. */
refit_status rf_coordinate(rf_coordinator *coordinator, rf_station *station, refit_status status,
                           int64_t *version, refit_error *error);

#endif
