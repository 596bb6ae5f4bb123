#include "node/node.h"

#include "base/error.h"
#include "base/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LONGEST_TICK 0.1
#define MOST_IO_THREADS 4

static refit_status take_options(rf_node *node, const refit_options *options, const char *key,
                                 refit_error *error)
{
    node->rank = options->rank;
    node->world_size = options->world_size ? options->world_size : 1;
    node->timeout = options->timeout == 0 ? REFIT_DEFAULT_TIMEOUT : options->timeout;
    node->hooks = options->hooks;
    if (node->world_size < 1 || node->world_size > REFIT_MAX_RANKS)
        return rf_fail(error, REFIT_INVALID, "world_size is %d; it must be from 1 to %d",
                       node->world_size, REFIT_MAX_RANKS);
    if (node->rank < 0 || node->rank >= node->world_size)
        return rf_fail(error, REFIT_INVALID,
                       "rank is %d; with world_size %d it must be from 0 to %d", node->rank,
                       node->world_size, node->world_size - 1);
    if (!(node->timeout > 0))
        return rf_fail(error, REFIT_INVALID, "timeout is %g; it must be positive", node->timeout);
    return rf_endpoint_parse(options->endpoint, key, node->timeout, &node->endpoint, error);
}

refit_status rf_take_config(void *config, size_t size, size_t least, const void *given,
                            refit_error *error)
{
    size_t given_size = given ? *(const size_t *)given : 0;
    if (!given || given_size < least || given_size > size)
        return rf_fail(error, REFIT_INVALID,
                       "config.size is %zu; it must be the size of the config, which is %zu",
                       given_size, size);
    memcpy(config, given, given_size);
    return REFIT_OK;
}

refit_status rf_node_open(rf_node *node, rf_node_config config, rf_use use, refit_error *error)
{
    const refit_options *options = config.options;
    node->process = getpid();
    node->stream_hook = config.stream;
    node->log = (rf_log){.hook = config.log, .context = options->hooks.context};
    RF_TRY(take_options(node, options, config.key, error));
    RF_TRY(rf_holdings_init(&node->holdings, options, use, error));
    RF_TRY(rf_hardware_open(&node->hardware, error));
    RF_TRY(rf_hardware_provide(&node->hardware, &node->holdings.layout, error));
    node->zmq = zmq_ctx_new();
    if (!node->zmq)
        return rf_fail_errno(error, "starting ZeroMQ");
    /* A link may take three sockets, and a closed one keeps its place for a moment. */
    zmq_ctx_set(node->zmq, ZMQ_MAX_SOCKETS, 2 * 3 * REFIT_MAX_RANKS);
    if (rf_endpoint_is_tcp(&node->endpoint)) /* they encrypt, each for its share of the links */
        zmq_ctx_set(node->zmq, ZMQ_IO_THREADS, RF_MIN(rf_core_count(), MOST_IO_THREADS));
    return REFIT_OK;
}

void rf_node_close(rf_node *node)
{
    while (node->zmq && zmq_ctx_term(node->zmq) != 0 && errno == EINTR)
        continue;
    rf_hardware_close(&node->hardware);
    rf_holdings_free(&node->holdings);
    free(node->poller.fds.items);
}

bool rf_node_is_inherited(const rf_node *node)
{
    return node->process != getpid();
}

refit_status rf_node_check_process(const rf_node *node, refit_error *error)
{
    if (rf_node_is_inherited(node))
        return rf_fail(error, REFIT_INVALID,
                       "this was opened in process %d; a forked child must open its own",
                       (int)node->process);
    return REFIT_OK;
}

refit_status rf_node_refresh(rf_node *node, refit_error *error)
{
    RF_TRY(rf_holdings_refresh(&node->holdings, &node->hooks, error));
    RF_TRY(rf_hardware_provide(&node->hardware, &node->holdings.layout, error));
    rf_node_progress(node);
    return REFIT_OK;
}

refit_status rf_node_await_caller(rf_node *node, rf_pause *pause, void *context, refit_error *error)
{
    const rf_hardware *hardware = &node->hardware;
    if (!hardware->gpu)
        return REFIT_OK;
    void *stream =
        node->stream_hook ? node->stream_hook(node->hooks.context, hardware->gpu_name) : NULL;
    if (stream == REFIT_NO_STREAM)
        return rf_fail(error, REFIT_INVALID, "the stream hook failed");
    RF_TRY(rf_fence_set(hardware->gpu, hardware->fence, stream, error));
    for (double since = rf_now();;) {
        bool passed;
        RF_TRY(rf_fence_poll(hardware->gpu, hardware->fence, &passed, error));
        if (passed)
            return REFIT_OK;
        if (rf_node_expired(node))
            return rf_fail(error, REFIT_TIMEOUT,
                           "the work on the caller's stream on GPU %d has not finished in %.3g s",
                           hardware->gpu_name - REFIT_CUDA, node->timeout);
        double seconds = rf_hardware_patience(since);
        RF_TRY(pause ? pause(context, seconds, error) : rf_node_wait(node, seconds, error));
    }
}

void rf_node_start_update(rf_node *node)
{
    node->started_at = node->progressed_at = node->asked_at = node->phase_since = rf_now();
    node->phase = REFIT_PHASE_DESCRIBE;
    memset(node->phase_seconds, 0, sizeof node->phase_seconds);
    node->pulsed_at = 0;
    node->tally = (rf_tally){0};
}

void rf_node_enter(rf_node *node, refit_phase phase)
{
    double now = rf_now();
    node->phase_seconds[node->phase] += now - node->phase_since;
    node->phase = phase;
    node->phase_since = now;
}

void rf_node_progress(rf_node *node)
{
    node->progressed_at = rf_now();
}

bool rf_node_expired(const rf_node *node)
{
    return rf_now() - node->progressed_at > node->timeout;
}

double rf_node_tick(const rf_node *node)
{
    return RF_MIN(LONGEST_TICK, node->timeout / 20);
}

refit_status rf_node_wait(rf_node *node, double seconds, refit_error *error)
{
    /* A signal may go to another thread, or come just before the wait, so the hook is polled. */
    const refit_hooks *hooks = &node->hooks;
    if (hooks->interrupted && seconds > LONGEST_TICK)
        seconds = LONGEST_TICK;
    rf_poller_wait(&node->poller, seconds);

    double now = rf_now();
    if (!hooks->interrupted || (!node->poller.signalled && now - node->asked_at < LONGEST_TICK))
        return REFIT_OK;
    node->asked_at = now;
    return hooks->interrupted(hooks->context) ? rf_fail(error, REFIT_INTERRUPTED, "interrupted")
                                              : REFIT_OK;
}

rf_writer rf_node_make_pulse(const rf_node *node, uint64_t ticket)
{
    rf_writer pulse = rf_message_start(RF_MSG_PULSE, ticket);
    rf_put_int(&pulse, (int64_t)((rf_now() - node->progressed_at) * 1e3));
    rf_put_text(&pulse, node->stall);
    return pulse;
}

void rf_node_take_pulse(rf_node *node, rf_reader *body)
{
    double idle = (double)rf_get_int(body, 0, INT64_MAX) * 1e-3;
    rf_get_text(body, node->stall, sizeof node->stall);
    node->pulsed_at = rf_now();
    node->progressed_at = RF_MAX(node->progressed_at, node->pulsed_at - idle);
}

refit_status rf_node_check_deadline(const rf_node *node, const char *doing, refit_error *error)
{
    if (!rf_node_expired(node))
        return REFIT_OK;
    bool heard = node->pulsed_at > 0 && rf_now() - node->pulsed_at < node->timeout / 2;
    return rf_fail(error, REFIT_TIMEOUT, "no progress for %.3g s while %s: %s", node->timeout,
                   doing, heard ? node->stall : "sender rank 0 is not answering");
}

const refit_report *rf_node_report(rf_node *node, int64_t version, uint64_t staging_bytes)
{
    node->report = (refit_report){.version = version,
                                  .seconds = node->phase_since - node->started_at,
                                  .route_bytes = node->tally.route_bytes,
                                  .staging_bytes = staging_bytes,
                                  .receivers = node->tally.receivers,
                                  .why = node->tally.why,
                                  .phase_seconds = node->phase_seconds};
    for (int route = 0; route < REFIT_ROUTE_COUNT; route++)
        node->report.bytes += node->tally.route_bytes[route];
    return &node->report;
}
