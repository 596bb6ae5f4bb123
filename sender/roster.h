/* Sender rank 0's record of who is there: the trainer's ranks, and the engines with theirs. */
#ifndef RF_ROSTER_H
#define RF_ROSTER_H

#include "link/link.h"

typedef struct rf_trainer_rank {
    rf_link *link; /* NULL until it enlists, and for rank 0 itself */
    rf_contact contact;
    uint64_t ticket; /* of its call that pairs with the push in hand */
    bool paired;     /* `ticket` is that; otherwise it is of a call that is over */
    int missed;      /* pushes in a row that have ended with no call of its paired with them */
    bool ready;
    int64_t version; /* that it asked for */
    uint64_t layout_id, communicator_id, order_fingerprint;
    double pinged_at; /* of a pulse that it has not answered, or 0 */
} rf_trainer_rank;

/* How far one receiver has come in the update in hand. */
typedef enum rf_stage {
    RF_STAGE_NONE,
    RF_STAGE_OFFERED,
    RF_STAGE_ACCEPTED,
    RF_STAGE_WRITTEN,
    RF_STAGE_COMMITTED
} rf_stage;

typedef struct rf_member {
    rf_link *link; /* NULL in an empty seat */
    rf_stage stage;
    uint64_t plan_id;
    double pinged_at;
    uint64_t done_bytes, total_bytes, buckets; /* from its last pulse */
} rf_member;

typedef enum rf_phase {
    RF_PHASE_OUTSIDE, /* not part of the update, or not yet */
    RF_PHASE_MUSTERING,
    RF_PHASE_VALIDATING,
    RF_PHASE_CHECKING,
    RF_PHASE_QUEUED, /* for the next gather job */
    RF_PHASE_WRITING,
    RF_PHASE_COMMITTING,
    RF_PHASE_ENDED
} rf_phase;

typedef struct rf_engine {
    char name[REFIT_MAX_NAME_BYTES + 1];
    int world_size;
    rf_member *members;

    rf_phase phase;
    bool needs_check; /* a member has a plan that no check has passed yet */
    uint64_t check_id;
    int checks_pending;
    rf_problems problems;
    rf_legs legs;      /* of all its members */
    char contest[400]; /* why a receiver was refused a seat in it during this push, or "" */
} rf_engine;

typedef struct rf_roster {
    rf_trainer_rank *ranks;
    int world_size;
    RF_ARRAY(rf_engine *) engines;
} rf_roster;

/* A place in an engine. `engine` is NULL for none. */
typedef struct rf_seat {
    rf_engine *engine;
    rf_member *member;
} rf_seat;

refit_status rf_roster_init(rf_roster *roster, int world_size, refit_error *error);
void rf_roster_free(rf_roster *roster);

/* Forgets the last update, and the engines that nobody is left in. */
void rf_roster_reset(rf_roster *roster);

/* -1 if the link is no trainer rank's. */
int rf_roster_find_rank(const rf_roster *roster, const rf_link *link);
rf_seat rf_roster_find_seat(const rf_roster *roster, const rf_link *link);

/* Adds an engine with no seats if the name is new. NULL when out of memory. */
rf_engine *rf_roster_engine(rf_roster *roster, const char *name);

/* Receivers that have not hung up. */
int rf_roster_count_present(const rf_roster *roster);
int rf_engine_count_present(const rf_engine *engine);
bool rf_engine_is_empty(const rf_engine *engine);
bool rf_engine_has_reached(const rf_engine *engine, rf_stage stage);

/* Whether it has been offered the update in hand and has not finished with it. */
static inline bool rf_engine_is_busy(const rf_engine *engine)
{
    return engine->phase > RF_PHASE_MUSTERING && engine->phase < RF_PHASE_ENDED;
}

/* Gives an empty seat to `link`. An empty engine takes on `world_size`. If the receiver does not
 * fit, the status is REFIT_MISMATCH. */
refit_status rf_engine_seat(rf_engine *engine, rf_link *link, int rank, int world_size,
                            refit_error *error);

/* Text for messages, which lives until the end of the expression that asks for it. */
typedef struct rf_label {
    char text[200];
} rf_label;

rf_label rf_seat_label(rf_seat seat);               /* receiver rank 1 of engine 'a' */
rf_label rf_engine_absent(const rf_engine *engine); /* 1, 3 */

#endif
