/* A receiver's dealings with the trainer: its links, what they have brought, and the update that
 * is on offer. Nothing here waits or writes weights. One thread at a time uses a session. */
#ifndef RF_SESSION_H
#define RF_SESSION_H

#include "node/mirror.h"
#include "schedule.h"

typedef enum rf_offer_state {
    RF_OFFER_NONE,
    RF_OFFER_PENDING, /* pull has not taken it up yet */
    RF_OFFER_TAKEN
} rf_offer_state;

typedef struct rf_offer {
    rf_offer_state state;
    int64_t version;
    rf_update_kind kind;
    bool verifies;
    uint64_t base; /* the update that it builds on, if it is partial */
    int seat, receivers;
    bool go;
    bool over;    /* rank 0's last order has come: to commit, or in a dry run to go */
    bool pinged;  /* a pulse is waiting for its answer */
    bool written; /* we have told rank 0 so */
    uint64_t done_bytes, buckets;
    double pulsed_at;
} rf_offer;

typedef struct rf_session {
    rf_node node;
    char engine[REFIT_MAX_NAME_BYTES + 1];
    refit_receiver_config config; /* only its hooks stay valid */

    rf_origins origins; /* never empty: rank 0's link also carries the update's control */
    rf_schedule schedule;
    rf_offer offer;
    rf_communicator communicator;
    bool has_met;   /* every origin with an `nccl_rank` is known to be connected */
    bool announced; /* the origins' layouts, as they are now */
    bool announced_stream;
    bool streams_are_alike; /* last time every sender rank gave the same tensors */
    bool found_fault;       /* with this side, as it prepared or verified */
    bool unattended;        /* a dry run is being answered outside pull, so no hook may run */

    double pulling_since; /* 0 unless the caller is inside pull */
    /* A failure that pull has yet to return. */
    refit_status failure;
    refit_error failure_text;
    bool refused; /* it is sender rank 0's refusal of us, so we do not dial until it is returned */
    double missed_at; /* it ended an update while nobody was in pull; otherwise 0 */
    double dial_at, dial_delay;
} rf_session;

/* Close it even after a failure. */
refit_status rf_session_open(rf_session *session, const refit_receiver_config *config,
                             refit_error *error);
void rf_session_close(rf_session *session);

/* Takes what has arrived, lets go of recalled regions and of senders that are gone, and dials rank
 * 0 if that is due. `stirred` says that a lifeline may have something to read. */
void rf_session_serve(rf_session *session, bool stirred);

/* Adds what there is to wait for, and returns the longest wait allowed, which may be INFINITY. */
double rf_session_watch(const rf_session *session, rf_poller *poller);

static inline bool rf_session_has_failed(const rf_session *session)
{
    return session->failure != REFIT_OK && session->missed_at == 0;
}

/* Returns the failure that is waiting, if any, and clears it. */
refit_status rf_session_take_failure(rf_session *session, refit_error *error);

/* Waits for up to `seconds` and serves. Fails if the update that was taken cannot go on. */
refit_status rf_session_pump(rf_session *session, double seconds, const char *doing,
                             refit_error *error);

/* Each pumps until it is so: every origin has replied, or the caller's stream has caught up. */
refit_status rf_session_await_replies(rf_session *session, const char *doing, refit_error *error);
refit_status rf_session_await_caller(rf_session *session, refit_error *error);

/* Tells sender rank 0 how far the writing has come. */
refit_status rf_session_pulse(rf_session *session, refit_error *error);

/* Pumps until `condition` holds, and returns from the calling function on a failure. */
#define RF_AWAIT(session, condition, doing, error)                                                 \
    while (!(condition))                                                                           \
    RF_TRY(rf_session_pump((session), rf_node_tick(&(session)->node), (doing), (error)))

static inline rf_origin *rf_session_leader(const rf_session *session)
{
    return &session->origins.items[0];
}

#endif
