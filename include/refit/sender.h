/* The trainer's side of a refit. Link with librefit_sender.
 *
 * Every trainer rank opens one sender. One thread at a time may use it. A forked child may only
 * close it, which leaves the parent's sender alone. */
#ifndef REFIT_SENDER_H
#define REFIT_SENDER_H

#include <refit/region.h>
#include <refit/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define REFIT_NEXT_VERSION (-1)

typedef struct refit_sender refit_sender;

typedef struct refit_sender_config {
    size_t size; /* sizeof(refit_sender_config) */
    refit_options options;
    int32_t receivers;         /* receiver ranks that the first push waits for; 0 means 1 */
    uint64_t bucket_bytes;     /* a rank stages at most two buckets; 0 picks a size */
    refit_stream_hook *stream; /* given `options.hooks.context`; NULL means the default stream */
    const char *key;           /* for tcp://, as `refit keygen` prints it; NULL means REFIT_KEY's */
    refit_log_hook *log;
} refit_sender_config;

/* Binds this rank's sockets, and does not wait for any peer. */
REFIT_API refit_status refit_sender_open(const refit_sender_config *config, refit_sender **out,
                                         refit_error *error);

/* Sends the pieces' present contents as `version`, or as the last version plus one for
 * REFIT_NEXT_VERSION. Every rank makes the same calls, and each call blocks until all receivers
 * have committed. If one engine fails, the others finish and then the call fails on every rank.
 *
 * The weights must not change during the call. They may as soon as it returns, whatever the
 * result. `report` may be NULL. */
REFIT_API refit_status refit_sender_push(refit_sender *sender, int64_t version,
                                         const refit_report **report, refit_error *error);

/* Gives a stream's next whole tensor, or leaves `tensor` alone at the end. The tensor must stay as
 * it is until the next call, or until the push returns. */
typedef refit_status refit_stream_next(void *context, refit_piece *tensor, refit_error *error);

typedef struct refit_push_options {
    size_t size; /* sizeof(refit_push_options) */
    int64_t version;

    /* Shell patterns that make it a partial update, of the names that match. It builds on this
     * sender's last push, and only a receiver that is ready at that very update takes it. */
    const char *const *only;
    size_t only_count;

    /* Sends a stream, from a sender that has no pieces. It is checked as it comes, so a mismatch
     * may leave receivers torn. A failed push stops calling `next`: if that runs collectives, the
     * caller must then run it to its end. */
    refit_stream_next *next;
    void *context;
    /* Optional: the names, types and shapes that this rank's stream will give, with any `data`. It
     * is passed to the receivers' `announce` hooks, which an engine adapter needs. */
    refit_pieces outline;

    /* Before it commits, each receiver checks what it holds, as `refit_sender_verify` does. */
    bool verify;
} refit_push_options;

/* `refit_sender_push` with more to say. Every rank gives the same options, but its own stream. */
REFIT_API refit_status refit_sender_push_with(refit_sender *sender,
                                              const refit_push_options *options,
                                              const refit_report **report, refit_error *error);

/* Compares checksums of the pieces that receivers write in place with those of the trainer's, and
 * moves nothing. Every rank calls it, and each receiver must call `pull`, which goes on waiting if
 * all is well. Otherwise the status is REFIT_MISMATCH, and a receiver that differs becomes torn. */
REFIT_API refit_status refit_sender_verify(refit_sender *sender, refit_error *error);

/* What would go from one sender rank to one receiver. */
typedef struct refit_plan_row {
    const char *engine;
    int32_t receiver, sender;    /* ranks */
    const uint64_t *route_bytes; /* indexed by refit_route */
    uint64_t staging_bytes;      /* that the sender rank holds for it */
} refit_plan_row;

typedef struct refit_plan {
    const refit_plan_row *rows; /* by engine, receiver and sender */
    size_t count;
} refit_plan;

/* Takes a push as far as its checks, and moves nothing. Every rank calls it. `plan` is also given
 * with REFIT_MISMATCH, and is valid until the next call on the sender. A receiver need not be in
 * `pull`, unless it has an `announce` hook or has yet to describe its pieces. */
REFIT_API refit_status refit_sender_plan(refit_sender *sender, const refit_plan **plan,
                                         refit_error *error);

/* Returns a table for the caller to free(), or NULL when out of memory. */
REFIT_API char *refit_plan_format(const refit_plan *plan);

/* Tells the receivers to drop their mappings, and removes the socket files. Accepts NULL. */
REFIT_API void refit_sender_close(refit_sender *sender);

#ifdef __cplusplus
}
#endif

#endif
