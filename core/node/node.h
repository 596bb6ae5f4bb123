/* What a sender rank and a receiver rank have in common: their options, pieces and hardware, the
 * deadline of the update in hand, and the report on the last one. */
#ifndef RF_NODE_H
#define RF_NODE_H

#include "layout/holdings.h"
#include "link/dial.h"
#include "node/hardware.h"
#include "node/log.h"

#define RF_STALL_BYTES 600

typedef struct rf_node {
    rf_endpoint endpoint;
    int rank, world_size;
    double timeout;
    refit_hooks hooks;
    refit_stream_hook *stream_hook;
    rf_log log;
    pid_t process;

    rf_holdings holdings;
    rf_hardware hardware;
    void *zmq;
    rf_poller poller;

    double started_at, progressed_at;
    double asked_at;            /* when the `interrupted` hook last ran */
    double pulsed_at;           /* when sender rank 0 last sent a pulse, or 0 */
    char stall[RF_STALL_BYTES]; /* what that pulse said the update is waiting for */

    refit_phase phase;
    double phase_since, phase_seconds[REFIT_PHASE_COUNT];
    rf_tally tally;
    refit_report report;
} rf_node;

/* Copies a caller's config, which starts with its size, over one of `size` bytes that is zeroed.
 * It may end anywhere from `least` on, since fields are added at the end. */
refit_status rf_take_config(void *config, size_t size, size_t least, const void *given,
                            refit_error *error);

/* What both sides' configs have. */
typedef struct rf_node_config {
    const refit_options *options;
    refit_stream_hook *stream;
    const char *key;
    refit_log_hook *log;
} rf_node_config;

/* Close it even after a failure. */
refit_status rf_node_open(rf_node *node, rf_node_config config, rf_use use, refit_error *error);
/* Every link and hub must be closed first. */
void rf_node_close(rf_node *node);

/* True in a forked child, which has none of the threads or sockets. */
bool rf_node_is_inherited(const rf_node *node);
refit_status rf_node_check_process(const rf_node *node, refit_error *error);

/* Looks at the caller's pieces afresh, and opens their GPU if that is new. */
refit_status rf_node_refresh(rf_node *node, refit_error *error);

/* Waits up to `seconds`, and fails if the update cannot go on. */
typedef refit_status rf_pause(void *context, double seconds, refit_error *error);

/* Returns when the work that is on the caller's stream now has finished. The wait is on the host,
 * so that nothing of ours is left queued behind a stream that never ends. With no `pause` it only
 * sleeps. */
refit_status rf_node_await_caller(rf_node *node, rf_pause *pause, void *context,
                                  refit_error *error);

void rf_node_start_update(rf_node *node);
/* Ends the phase in hand, which at the start is REFIT_PHASE_DESCRIBE. */
void rf_node_enter(rf_node *node, refit_phase phase);
void rf_node_progress(rf_node *node);
bool rf_node_expired(const rf_node *node);

/* How often an update in progress must wake, to pulse and to check its deadline. */
double rf_node_tick(const rf_node *node);

/* Waits on the poller for up to `seconds`. Fails only if interrupted. */
refit_status rf_node_wait(rf_node *node, double seconds, refit_error *error);

/* Sender rank 0's pulse tells the others how long nothing has moved, and who is holding it up. */
rf_writer rf_node_make_pulse(const rf_node *node, uint64_t ticket);
void rf_node_take_pulse(rf_node *node, rf_reader *body);

/* Fails if the update has expired, blaming what the last pulse blamed, or else its absence. */
refit_status rf_node_check_deadline(const rf_node *node, const char *doing, refit_error *error);

/* Completes the report from the tally and the phases. */
const refit_report *rf_node_report(rf_node *node, int64_t version, uint64_t staging_bytes);

#endif
