#include "link/doorman.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"
#include "link/link.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MOST_CALLERS ((size_t)2 * REFIT_MAX_RANKS)
#define SHORTAGE_WAIT 0.1

struct rf_doorman {
    const rf_endpoint *endpoint;
    rf_greeting greeting;
    void *guard;
    int listener, bell, stop;
    pthread_t thread;
    bool running;

    pthread_mutex_t lock;
    RF_ARRAY(rf_caller) callers;
};

/* Drops those who hung up without a word, so that nothing piles up between pushes. */
static void forget_the_gone(rf_doorman *doorman)
{
    for (size_t index = doorman->callers.count; index-- > 0;) {
        int *lifeline = &doorman->callers.items[index].lifeline;
        ssize_t size = recv(*lifeline, &(char){0}, 1, MSG_PEEK);
        if (size > 0 || (size < 0 && errno == EAGAIN))
            continue;
        rf_private_close(lifeline);
        RF_REMOVE(&doorman->callers, index);
    }
}

static void greet(rf_doorman *doorman, int lifeline)
{
    rf_greeting greeting = doorman->greeting;
    greeting.link_id = rf_link_make_id();
    rf_tcp_set_patience(lifeline, doorman->endpoint->patience);
    rf_tcp_expect(lifeline, sizeof(rf_packet));
    pthread_mutex_lock(&doorman->lock);
    if (doorman->callers.count == doorman->callers.capacity)
        forget_the_gone(doorman);
    if (doorman->callers.count == MOST_CALLERS ||
        !RF_APPEND(&doorman->callers, (rf_caller){lifeline, greeting.link_id}))
        rf_private_close(&lifeline);
    else if (send(lifeline, &greeting, sizeof greeting, MSG_NOSIGNAL) != sizeof greeting)
        shutdown(lifeline, SHUT_RDWR);
    eventfd_write(doorman->bell, 1);
    pthread_mutex_unlock(&doorman->lock);
}

static void *mind(void *argument)
{
    rf_doorman *doorman = argument;
    rf_poller poller = {0};
    while (eventfd_read(doorman->stop, &(eventfd_t){0}) != 0) {
        rf_key_serve_guard(&doorman->endpoint->key, doorman->guard);
        int lifeline = rf_private_accept(doorman->listener);
        if (lifeline >= 0) {
            greet(doorman, lifeline);
            continue;
        }
        bool shortage = errno != EAGAIN; /* of descriptors, perhaps: the caller stays queued */
        rf_poller_add_fd(&poller, shortage ? -1 : doorman->listener);
        rf_poller_add_fd(&poller, doorman->stop);
        rf_poller_add_socket(&poller, doorman->guard);
        rf_poller_wait(&poller, shortage ? SHORTAGE_WAIT : INFINITY);
    }
    free(poller.fds.items);
    return NULL;
}

refit_status rf_doorman_open(rf_doorman **out, void *context, const rf_endpoint *endpoint,
                             rf_contact *place, int port, uint64_t local_id, refit_error *error)
{
    rf_doorman *doorman = *out = malloc(sizeof *doorman);
    if (!doorman)
        return rf_fail_memory(error, "a sender");
    *doorman = (rf_doorman){
        .endpoint = endpoint,
        .greeting = {RF_GREETING_MAGIC, RF_PROTOCOL_VERSION, 0, (uint64_t)port, local_id, {0}},
        .listener = -1,
        .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .stop = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER};
    memcpy(doorman->greeting.public_key, endpoint->key.public, RF_KEY_BYTES);
    if (doorman->bell < 0 || doorman->stop < 0 || !(doorman->guard = rf_key_open_guard(context)))
        return rf_fail_errno(error, "making a sender's descriptors");
    doorman->listener = rf_tcp_listen(place, endpoint->leader.port);
    if (doorman->listener < 0 && errno == EADDRINUSE)
        return rf_fail(error, REFIT_INVALID,
                       "%s is in use, perhaps by another sender; close that first, or choose "
                       "another port",
                       endpoint->text);
    if (doorman->listener < 0)
        return rf_fail_errno(error, "listening at %s", rf_contact_format(place).text);
    errno = rf_thread_start(&doorman->thread, "refit-doorman", mind, doorman);
    doorman->running = errno == 0;
    return doorman->running ? REFIT_OK : rf_fail_errno(error, "starting a sender's thread");
}

void rf_doorman_stop(rf_doorman *doorman)
{
    if (doorman->running) {
        eventfd_write(doorman->stop, 1);
        pthread_join(doorman->thread, NULL);
    }
    doorman->running = false;
    rf_private_close(&doorman->listener);
}

void rf_doorman_close(rf_doorman *doorman)
{
    if (!doorman)
        return;
    rf_doorman_stop(doorman);
    RF_EACH (caller, &doorman->callers)
        rf_private_close(&caller->lifeline);
    free(doorman->callers.items);
    if (doorman->guard)
        zmq_close(doorman->guard);
    rf_private_close(&doorman->bell);
    rf_private_close(&doorman->stop);
    free(doorman);
}

int rf_doorman_bell(const rf_doorman *doorman)
{
    return doorman->bell;
}

bool rf_doorman_take(rf_doorman *doorman, rf_caller *caller)
{
    pthread_mutex_lock(&doorman->lock);
    bool waiting = doorman->callers.count > 0;
    if (waiting)
        *caller = doorman->callers.items[--doorman->callers.count];
    else
        eventfd_read(doorman->bell, &(eventfd_t){0});
    pthread_mutex_unlock(&doorman->lock);
    return waiting;
}
