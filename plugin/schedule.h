/* A schedule is a plan made ready to run: the copy tables, with this process's addresses in them,
 * and the rings. It is kept until a layout changes on either side. All zeros is no schedule. */
#ifndef RF_SCHEDULE_H
#define RF_SCHEDULE_H

#include "node/ring.h"
#include "origin.h"
#include "plan/plan.h"

#include <refit/plugin.h>

#define RF_DIRECT (-1)

/* One table that the receiver runs: from all the mapped regions of one kind, or from one ring. */
typedef struct rf_flow {
    int sender; /* whose ring it is, or RF_DIRECT */
    rf_lane lane;
    rf_processor processor;
    rf_table table; /* the copies in place, and then each delivered piece's */
    uint64_t in_place_end;
    rf_ring ring;

    uint64_t position, limit; /* how far it has been run in this update, and may be now */
} rf_flow;

/* Where a delivered piece's copies end in one flow. */
typedef struct rf_stop {
    size_t flow;
    uint64_t end;
} rf_stop;

/* A piece to deliver. Its stops follow those of the one before. */
typedef struct rf_parcel {
    const rf_piece *piece;
    size_t stops_end;
} rf_parcel;

typedef struct rf_schedule {
    uint64_t id;
    uint64_t holdings_serial;
    bool approved; /* an update has passed the engine-wide check with it */
    rf_plan plan;
    rf_skip skip; /* the patterns of both sides */

    RF_ARRAY(rf_flow) flows;
    int ring_receivers; /* that the rings were sized for; 0 if they must be asked for */
    rf_legs legs;       /* of the relay's flow */
    RF_ARRAY(rf_parcel) parcels;
    RF_ARRAY(rf_stop) stops;

    /* Only for streams, where there is no plan, and the flows are just rings. */
    rf_table unpacking[RF_PROCESSORS];
    uint64_t *positions; /* of each piece in its processor's table */
    bool has_one_supplier;

    rf_tally tally; /* what running it moves */
    uint64_t bytes;
} rf_schedule;

/* Replaces `schedule` with one that has only an id and the patterns. */
refit_status rf_schedule_renew(rf_schedule *schedule, const rf_holdings *holdings,
                               const rf_origins *origins, refit_error *error);

/* Replaces `schedule` with one that has a plan but no tables. */
refit_status rf_schedule_plan(rf_schedule *schedule, const rf_holdings *holdings,
                              const rf_origins *origins, const rf_reach *reach, int seat,
                              rf_problems *problems, refit_error *error);

/* Builds the tables. Everything that a direct claim reads must be mapped by now. */
refit_status rf_schedule_build(rf_schedule *schedule, const rf_node *node,
                               const rf_origins *origins, int relay, refit_error *error);

/* The flow that reads that ring, or NULL. */
rf_flow *rf_schedule_find_flow(const rf_schedule *schedule, int sender, rf_lane lane);

/* Appends the list of what the plan takes from each sender rank. */
void rf_put_loads(rf_writer *writer, const rf_schedule *schedule, const rf_origins *origins);

void rf_schedule_free(rf_schedule *schedule);

/* Adds the skip patterns of both sides to `skip`. */
refit_status rf_merge_skips(rf_skip *skip, const rf_holdings *holdings, const rf_origins *origins,
                            refit_error *error);

/* The origins' layouts side by side, borrowing from them, or NULL. The caller frees the array. */
rf_layout *rf_list_layouts(const rf_origins *origins);

#endif
