/* The messages, and the codecs for those that both sides read or write. docs/protocol.md gives
 * each one's fields. */
#ifndef RF_PROTOCOL_H
#define RF_PROTOCOL_H

#include "plan/claims.h"
#include "wire/wire.h"

#define RF_PROTOCOL_VERSION 3
#define RF_MAX_MESSAGE_BYTES (INT64_C(1) << 30)

typedef enum rf_message_type {
    /* These three keep their numbers and first fields in every version, to explain a skew. */
    RF_MSG_FAILED = 1,
    RF_MSG_JOIN,
    RF_MSG_ENLIST,
    /* Between sender rank 0 and everyone else. */
    RF_MSG_PULSE,
    /* Between sender rank 0 and the other sender ranks. */
    RF_MSG_READY,
    RF_MSG_CHECK,
    RF_MSG_CHECKED,
    RF_MSG_DONE,
    /* Between sender rank 0 and a receiver. */
    RF_MSG_OFFER,
    RF_MSG_ACCEPT,
    RF_MSG_GO,
    RF_MSG_WRITTEN,
    RF_MSG_COMMIT,
    RF_MSG_COMMITTED,
    /* Between a receiver and any sender rank. */
    RF_MSG_DESCRIBE,
    RF_MSG_LAYOUT,
    RF_MSG_CLAIM,
    RF_MSG_CLAIMED,
    RF_MSG_DIGEST,
    RF_MSG_DIGESTS,
    RF_MSG_FETCH,
    RF_MSG_RING,
    /* Between sender rank 0 and the other sender ranks, for the gather route. */
    RF_MSG_CONNECT,
    RF_MSG_GATHER,
    RF_MSG_GATHERED,
    /* For streams: from rank 0 to the other sender ranks, and from any to a receiver. */
    RF_MSG_STREAM,
    RF_MSG_BUCKET,
    RF_MSG_LAST,
    /* From sender rank 0 to the other sender ranks, at the end of a dry run. */
    RF_MSG_FORECAST,
    /* Between a receiver and a sender rank on another host. */
    RF_MSG_CARGO,
    RF_MSG_SLOTS,
    RF_MSG_MEET,
    RF_MSG_END
} rf_message_type;

typedef enum rf_update_kind {
    RF_UPDATE_PIECES,
    RF_UPDATE_STREAM,
    RF_UPDATE_DRY_RUN,
    RF_UPDATE_KINDS
} rf_update_kind;

/* Starts a message. `ticket` names the push call that it belongs to. */
rf_writer rf_message_start(rf_message_type type, uint64_t ticket);

refit_status rf_fail_malformed(refit_error *error, const char *what);

/* `refusal` marks the answer to an introduction, rather than the end of an update. */
rf_writer rf_failure_message(uint64_t ticket, refit_status status, bool refusal, const char *text);
/* Returns the status that the failure has on this side. `refusal` may be NULL. */
refit_status rf_get_failure(rf_reader *reader, bool *refusal, refit_error *error);

void rf_put_region(rf_writer *writer, rf_region_name region);
rf_region_name rf_get_region(rf_reader *reader);

void rf_put_skip(rf_writer *writer, const rf_skip *skip);
refit_status rf_get_skip(rf_reader *reader, rf_skip *skip, refit_error *error);

/* A numeric address and a TCP port. All zeros is none. */
typedef struct rf_contact {
    char host[48];
    int port;
} rf_contact;

void rf_put_contact(rf_writer *writer, const rf_contact *contact);
rf_contact rf_get_contact(rf_reader *reader);

/* What a sender rank says about its GPU. All zeros is none. */
typedef struct rf_card {
    uint64_t uuid[2];
    uint64_t beacon;       /* the id of a one-byte region there, which a receiver can try to map */
    uint64_t nccl_version; /* 0 if it cannot use NCCL */
    uint64_t nccl_seat;    /* NCCL refuses two ranks that have the same one */
} rf_card;

void rf_put_card(rf_writer *writer, const rf_card *card);
rf_card rf_get_card(rf_reader *reader);

/* A stretch of a receiver's gathered stream, which one sender rank packs and sends to the relay:
 * the sender rank on the receiver's GPU. */
typedef struct rf_leg {
    uint64_t plan_id;
    int source, relay;
    uint64_t begin, end;
    uint64_t slot; /* the size of the stream's buckets */
} rf_leg;

typedef RF_ARRAY(rf_leg) rf_legs;

void rf_put_legs(rf_writer *writer, const rf_legs *legs);
/* Appends to `legs`. False when out of memory. */
bool rf_get_legs(rf_reader *reader, int world_size, rf_legs *legs);

/* How one sender rank is to serve a receiver from its stream. */
typedef struct rf_terms {
    bool supplied;      /* otherwise the rank only checks its stream, and another sends it */
    uint64_t suppliers; /* the ranks that pack at once, and so share the cores */
    rf_access access;
    uint64_t shares; /* each ring may have one in this many of the rank's staging */
    bool takes_rest;
    rf_processor rest_processor;
} rf_terms;

void rf_put_terms(rf_writer *writer, const rf_terms *terms);
rf_terms rf_get_terms(rf_reader *reader);

/* The room that a piece's portion of a stream takes in buckets. Even an empty one takes some. */
uint64_t rf_portion_bytes(const rf_piece *piece);

/* What a receiver takes from one sender rank. */
typedef struct rf_load {
    uint64_t route_bytes[REFIT_ROUTE_COUNT], staging_bytes;
} rf_load;

void rf_put_load(rf_writer *writer, const rf_load *load);
rf_load rf_get_load(rf_reader *reader);

void rf_put_piece(rf_writer *writer, const rf_piece *piece);
/* Appends it to `layout`. */
refit_status rf_get_piece(rf_reader *reader, rf_layout *layout, refit_error *error);

/* A layout as peers see it: without addresses, and with strides only inside regions. */
void rf_put_layout(rf_writer *writer, const rf_layout *layout);
/* Fills an empty layout, in which every piece is valid and lies inside its region. */
refit_status rf_get_layout(rf_reader *reader, rf_layout *layout, refit_error *error);

void rf_put_claims(rf_writer *writer, const rf_claims *claims);
/* Fills an empty list, in which every claim can be served from `layout`. */
refit_status rf_get_claims(rf_reader *reader, const rf_layout *layout, rf_claims *claims,
                           rf_arena *arena, refit_error *error);

void rf_put_problems(rf_writer *writer, const rf_problems *problems);
/* Merges what it reads into `problems`. */
void rf_get_problems(rf_reader *reader, rf_problems *problems);

/* What an update moved. */
typedef struct rf_tally {
    uint64_t route_bytes[REFIT_ROUTE_COUNT];
    int32_t receivers;
    double phase_seconds[REFIT_PHASE_COUNT]; /* of the last receiver */
    char why[REFIT_MAX_NAME_BYTES + 300];
} rf_tally;

void rf_put_tally(rf_writer *writer, const rf_tally *tally);
/* Adds what it reads to `tally`, which keeps the first reason. */
void rf_get_tally(rf_reader *reader, rf_tally *tally);

#endif
