/* A schedule is a plan made ready to run: the copy tables, with this process's addresses in them.
 * It is kept until a layout changes on either side. All zeros is no schedule. */
#ifndef RF_SCHEDULE_H
#define RF_SCHEDULE_H

#include "origin.h"
#include "plan/plan.h"

#include <refit/plugin.h>

typedef struct rf_schedule {
    uint64_t id;
    uint64_t holdings_serial;
    bool approved; /* an update has passed the engine-wide check with it */
    rf_plan plan;
    rf_skip skip; /* the patterns of both sides */

    rf_table direct;     /* from every origin's regions */
    rf_table *unpacking; /* one for each origin */
    rf_tally tally;      /* what running it moves */
    uint64_t bytes;
} rf_schedule;

/* Replaces `schedule` with one that has a plan but no tables. */
refit_status rf_schedule_plan(rf_schedule *schedule, const rf_holdings *holdings,
                              const rf_origins *origins, int seat, rf_problems *problems,
                              refit_error *error);

/* Builds the tables. Every region that a direct claim reads must be mapped by now. */
refit_status rf_schedule_build(rf_schedule *schedule, const rf_layout *target,
                               const rf_origins *origins, refit_error *error);

void rf_schedule_free(rf_schedule *schedule);

#endif
