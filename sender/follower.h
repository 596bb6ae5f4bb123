/* A push on any sender rank but 0: report to rank 0, and serve receivers until it ends the update.
 */
#ifndef RF_FOLLOWER_H
#define RF_FOLLOWER_H

#include "station.h"

/* `leader` is the link to rank 0, dialled here when it is not open. `status` is how the push has
 * gone so far: a failure is only passed on. `*version` is the one asked for, then the one sent. */
refit_status rf_follow(rf_station *station, rf_link *leader, refit_status status, int64_t *version,
                       refit_error *error);

#endif
