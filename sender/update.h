/* One update as sender rank 0 runs it. Each engine goes through the phases on its own, so that one
 * engine's failure or delay does not touch another. */
#ifndef RF_UPDATE_H
#define RF_UPDATE_H

#include "roster.h"
#include "station.h"

typedef struct rf_update {
    rf_station *station;
    rf_node *node;
    rf_roster *roster;
    uint64_t ticket;
    int64_t version;
    uint64_t base;  /* the ticket of the update that a partial one builds on */
    bool streaming; /* the ranks have been told to start their streams */
    int quorum;     /* receivers that must be present before it begins */
    int seats_offered;
    int jobs_pending; /* ranks that have not finished the gather job in hand */
    bool begun;
    bool published; /* some receiver has been told to commit, or has */

    refit_status status; /* of the first failure */
    refit_error *errors; /* the text of them all */
} rf_update;

static inline const rf_order *rf_update_order(const rf_update *update)
{
    return &update->station->supply.order;
}

/* Notes a failure, which push will return at its end. */
void rf_update_record(rf_update *update, refit_status status, const char *text);

/* Ends the update for one engine, and tells its members. */
void rf_update_drop_engine(rf_update *update, rf_engine *engine, refit_status status,
                           const char *text);
/* Both of the above. */
void rf_update_fail_engine(rf_update *update, rf_engine *engine, refit_status status,
                           const char *text);

/* Takes a message from a seated receiver. Whatever is wrong with it fails only its engine. */
void rf_update_hear_member(rf_update *update, rf_seat seat, rf_message *message);
refit_status rf_update_hear_checked(rf_update *update, rf_reader *body, refit_error *error);

/* Tells an engine that has passed its check to write. */
refit_status rf_update_let_write(rf_update *update, rf_engine *engine, refit_error *error);

/* Moves everything on as far as it can go now. A failure ends the update for all. */
refit_status rf_update_advance(rf_update *update, refit_error *error);
bool rf_update_is_over(const rf_update *update);

#endif
