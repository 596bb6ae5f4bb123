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

/* Tells the receivers to drop their mappings, and removes the socket files. Accepts NULL. */
REFIT_API void refit_sender_close(refit_sender *sender);

#ifdef __cplusplus
}
#endif

#endif
