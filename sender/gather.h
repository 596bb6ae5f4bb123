/* One sender rank's part in the gather route. Rank 0 gives all ranks the same jobs, one at a time:
 * to connect, or to move some legs. Legs move in rounds. Round `n` fills bucket `n` of every relay
 * as one NCCL group, while round `n + 1` is packed and receivers copy round `n - 1`.
 *
 * A rank takes part in every round that it has a leg in, even for a receiver that has failed,
 * since the other ranks' calls must be matched. All zeros is an idle gather. */
#ifndef RF_GATHER_H
#define RF_GATHER_H

#include "feed.h"

typedef enum rf_gather_state {
    RF_GATHER_IDLE,
    RF_GATHER_CONNECTING,
    RF_GATHER_WAITING, /* for a free slot in each of this rank's relays */
    RF_GATHER_MOVING,
    RF_GATHER_FINISHED /* and rank 0 has yet to hear of it */
} rf_gather_state;

typedef struct rf_gather {
    rf_communicator communicator;
    rf_gather_state state;
    double since; /* that it has been in that state */

    rf_legs legs; /* those that this rank sends or relays */
    uint64_t moving_round, packing_round;
    bool primed; /* the first round's packing has been started */
    rf_shipments shipments;
    rf_mapping spare; /* stands in for the ring of a feed that is gone */
} rf_gather;

/* Each starts a job from the fields of its message. */
refit_status rf_gather_connect(rf_gather *gather, const rf_supply *supply, rf_reader *body,
                               refit_error *error);
refit_status rf_gather_start(rf_gather *gather, const rf_supply *supply, rf_reader *body,
                             refit_error *error);

/* While this holds, work on the GPU may be waiting for a rank that is dead. Nothing may then wait
 * for the GPU, which includes freeing memory, and the feeds must be left as they are. */
static inline bool rf_gather_holds_gpu(const rf_gather *gather)
{
    return gather->state == RF_GATHER_CONNECTING || gather->state == RF_GATHER_MOVING;
}

/* Notices if the GPU's work has finished, and tells the receivers. */
refit_status rf_gather_poll(rf_gather *gather, const rf_feeds *feeds, rf_supply *supply,
                            refit_error *error);
/* Starts the next round if it can. */
refit_status rf_gather_launch(rf_gather *gather, const rf_feeds *feeds, const rf_supply *supply,
                              refit_error *error);

/* How long the rank may sleep, which may be INFINITY. */
double rf_gather_patience(const rf_gather *gather);

/* True once for each job that has finished. */
bool rf_gather_take_finished(rf_gather *gather);

/* Ends any job, and closes the communicator: after a failure, ranks may be out of step. */
void rf_gather_abort(rf_gather *gather, const rf_supply *supply, refit_status cause);

#endif
