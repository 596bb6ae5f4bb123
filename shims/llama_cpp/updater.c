#include "updater.h"

#include "gate.h"
#include "message.h"
#include "pieces.h"

#include <inttypes.h>
#include <pthread.h>
#include <refit/plugin.h>
#include <signal.h>
#include <string.h>

static const refit_plugin *refit;
static refit_receiver *receiver;
static pthread_t thread;
static double drain;

/* Runs as an update starts, before any write. The pieces never move. */
static refit_status close_gate(void *context, refit_pieces *pieces, refit_error *error)
{
    (void)context, (void)pieces;
    if (gate_close(drain))
        return REFIT_OK;
    shim_explain(error, "llama-server is shutting down");
    return REFIT_INTERRUPTED;
}

static bool must_stop(void *context)
{
    (void)context;
    return gate_is_shut_down();
}

static void pass_on(void *context, refit_log_level level, const char *text)
{
    (void)context;
    if (level >= REFIT_LOG_INFO)
        shim_log("%s", text);
}

static void take_update(void)
{
    refit_error error;
    const refit_report *report;
    if (refit->pull(receiver, REFIT_WAIT_FOREVER, &report, &error) == REFIT_OK) {
        gate_open(GATE_UPDATED);
        shim_log("serving version %" PRId64 " (%.1f MB)", report->version,
                 (double)report->bytes / 1e6);
    } else if (refit->state(receiver, NULL) == REFIT_TORN) {
        gate_open(GATE_TORN);
        shim_log("the weights are torn, so nothing is served until an update succeeds: %s",
                 error.message);
    } else {
        gate_open(GATE_UNCHANGED);
        if (!gate_is_shut_down())
            shim_log("an update failed, and the old weights stand: %s", error.message);
    }
}

static void *take_updates(void *unused)
{
    while (!gate_is_shut_down())
        take_update();
    return unused;
}

static bool open_receiver(const llama_model *model, const shim_settings *settings,
                          refit_error *error)
{
    piece_list list = {0};
    bool described = pieces_describe(model, settings->separate_experts, &list, error);
    refit_receiver_config config = {
        .size = sizeof config,
        .options = {.endpoint = settings->endpoint,
                    .pieces = {list.items, list.count},
                    .timeout = settings->timeout,
                    .hooks = {.describe = close_gate, .interrupted = must_stop}},
        .engine = settings->engine,
        .log = pass_on};
    bool opened = described && refit->open(&config, &receiver, error) == REFIT_OK;
    pieces_free(&list);
    return opened;
}

static void close_receiver(void)
{
    refit->close(receiver);
    receiver = NULL;
}

/* The server's signal handlers stay on the server's threads. */
static int start_thread(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&thread, NULL, take_updates, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

bool updater_start(const llama_model *model, const shim_settings *settings, refit_error *error)
{
    refit = refit_plugin_table(REFIT_PLUGIN_VERSION);
    if (!refit)
        return SHIM_FAIL(error, "librefit_plugin.so does not offer version %d of its interface",
                         REFIT_PLUGIN_VERSION);
    drain = settings->drain;
    if (!open_receiver(model, settings, error))
        return false;
    int failure = start_thread();
    if (failure) {
        close_receiver();
        return SHIM_FAIL(error, "starting the thread for updates: %s", strerror(failure));
    }
    shim_log("taking updates from %s", settings->endpoint);
    return true;
}

void updater_stop(void)
{
    if (!receiver)
        return;
    gate_shut_down();
    pthread_join(thread, NULL);
    close_receiver();
}
