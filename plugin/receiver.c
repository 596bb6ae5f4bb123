/* The plugin's table, and the thread that minds a receiver's session between pulls. */
#include "pull.h"

#include "base/system.h"
#include "delivery.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct refit_receiver {
    rf_weights weights;

    /* Pull holds the lock throughout and drives the sockets itself, so no message is relayed. */
    pthread_mutex_t lock;
    rf_session session;
    bool closing, raised;

    pthread_t minder;
    bool minded;
    int nudge; /* has the minder look at the session again */
    int flag;  /* readable while pull would not wait */
};

static void update_flag(refit_receiver *receiver)
{
    const rf_session *session = &receiver->session;
    bool due = session->offer.state == RF_OFFER_PENDING || rf_session_has_failed(session);
    eventfd_t ignored;
    if (due && !receiver->raised)
        eventfd_write(receiver->flag, 1);
    if (!due && receiver->raised)
        eventfd_read(receiver->flag, &ignored);
    receiver->raised = due;
}

static void *mind(void *argument)
{
    refit_receiver *receiver = argument;
    rf_poller poller = {.idle = true}; /* buckets that are packed early can wait for pull */
    pthread_mutex_lock(&receiver->lock);
    while (!receiver->closing) {
        eventfd_t ignored;
        eventfd_read(receiver->nudge, &ignored);
        rf_session_serve(&receiver->session, true);
        if (rf_answer_dry_run(&receiver->session, &receiver->weights))
            continue;
        update_flag(receiver);
        rf_poller_add_fd(&poller, receiver->nudge);
        double longest = rf_session_watch(&receiver->session, &poller);
        pthread_mutex_unlock(&receiver->lock);
        rf_poller_wait(&poller, longest);
        pthread_mutex_lock(&receiver->lock);
    }
    pthread_mutex_unlock(&receiver->lock);
    free(poller.fds.items);
    return NULL;
}

static void close_receiver(refit_receiver *receiver)
{
    if (!receiver || rf_node_is_inherited(&receiver->session.node))
        return;
    if (receiver->minded) {
        pthread_mutex_lock(&receiver->lock);
        receiver->closing = true;
        eventfd_write(receiver->nudge, 1);
        pthread_mutex_unlock(&receiver->lock);
        pthread_join(receiver->minder, NULL);
    }
    rf_session_close(&receiver->session);
    rf_weights_free(&receiver->weights);
    if (receiver->nudge >= 0)
        close(receiver->nudge);
    if (receiver->flag >= 0)
        close(receiver->flag);
    free(receiver);
}

static refit_status start(refit_receiver *receiver, const refit_receiver_config *config,
                          refit_error *error)
{
    pthread_mutex_init(&receiver->lock, NULL);
    rf_weights_invalidate(&receiver->weights);
    receiver->nudge = receiver->flag = -1;
    RF_TRY(rf_session_open(&receiver->session, config, error));
    receiver->nudge = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    receiver->flag = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (receiver->nudge < 0 || receiver->flag < 0)
        return rf_fail_errno(error, "making a receiver's descriptors");

    rf_session_serve(&receiver->session, false); /* join now if the sender is there */
    errno = rf_thread_start(&receiver->minder, "refit-receiver", mind, receiver);
    receiver->minded = errno == 0;
    return receiver->minded ? REFIT_OK : rf_fail_errno(error, "starting a receiver's thread");
}

static refit_status open_receiver(const refit_receiver_config *given, refit_receiver **out,
                                  refit_error *error)
{
    refit_receiver_config config = {0};
    RF_TRY(rf_take_config(&config, sizeof config, offsetof(refit_receiver_config, stream), given,
                          error));
    refit_receiver *receiver = calloc(1, sizeof *receiver);
    if (!receiver)
        return rf_fail_memory(error, "a receiver");
    refit_status status = start(receiver, &config, error);
    if (status == REFIT_OK)
        *out = receiver;
    else
        close_receiver(receiver);
    return status;
}

static refit_status pull(refit_receiver *receiver, double wait, const refit_report **report,
                         refit_error *error)
{
    RF_TRY(rf_node_check_process(&receiver->session.node, error));
    if (isnan(wait))
        return rf_fail(error, REFIT_INVALID, "wait is not a number");

    refit_error cause; /* peers need the text even if the caller does not */
    pthread_mutex_lock(&receiver->lock);
    refit_status status = rf_pull(&receiver->session, &receiver->weights, wait, &cause);
    update_flag(receiver);
    pthread_mutex_unlock(&receiver->lock);
    eventfd_write(receiver->nudge, 1);

    if (status != REFIT_OK)
        return rf_fail(error, status, "%s", cause.message);
    if (report)
        *report = &receiver->session.node.report;
    return REFIT_OK;
}

static refit_state state(const refit_receiver *receiver, int64_t *version)
{
    return rf_weights_state(&receiver->weights, version);
}

static void invalidate(refit_receiver *receiver)
{
    rf_weights_invalidate(&receiver->weights);
}

static int descriptor(const refit_receiver *receiver)
{
    return receiver->flag;
}

static refit_status next(refit_receiver *receiver, const refit_parcel **parcel, refit_error *error)
{
    return rf_delivery_next(&receiver->session, parcel, error);
}

static refit_status fetch(refit_receiver *receiver, void *data, refit_error *error)
{
    return rf_delivery_fetch(&receiver->session, data, error);
}

const refit_plugin *refit_plugin_table(uint32_t version)
{
    static const refit_plugin table = {.size = sizeof table,
                                       .open = open_receiver,
                                       .pull = pull,
                                       .state = state,
                                       .invalidate = invalidate,
                                       .fileno = descriptor,
                                       .close = close_receiver,
                                       .next = next,
                                       .fetch = fetch};
    return version == REFIT_PLUGIN_VERSION ? &table : NULL;
}
