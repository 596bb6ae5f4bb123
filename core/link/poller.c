#include "link/poller.h"

#include <errno.h>
#include <unistd.h>
#include <zmq.h>

#define LONGEST_WAIT 3600.0
#define BLIND_WAIT 0.001

/* The extra flag tells these descriptors from ZeroMQ's. */
#define PLAIN_EVENTS (POLLIN | POLLRDHUP)

static void add(rf_poller *poller, int fd, short events)
{
    if (fd >= 0 && !RF_APPEND(&poller->fds, (struct pollfd){.fd = fd, .events = events}))
        poller->incomplete = true;
}

void rf_poller_add_fd(rf_poller *poller, int fd)
{
    add(poller, fd, PLAIN_EVENTS);
}

void rf_poller_add_lifeline(rf_poller *poller, int fd)
{
    add(poller, fd, poller->idle ? POLLRDHUP : PLAIN_EVENTS);
}

bool rf_has_message(void *socket)
{
    int events = 0;
    while (zmq_getsockopt(socket, ZMQ_EVENTS, &events, &(size_t){sizeof events}) != 0)
        if (errno != EINTR)
            return true; /* so that whoever reads it finds the fault */
    return events & ZMQ_POLLIN;
}

/* ZMQ_FD signals only changes, so this also says whether a message has arrived already. */
static bool add_zeromq(rf_poller *poller, void *socket, short events)
{
    bool waiting = rf_has_message(socket);
    int fd = -1;
    zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof fd});
    add(poller, fd, events);
    poller->ready |= waiting;
    return waiting;
}

void rf_poller_add_socket(rf_poller *poller, void *socket)
{
    add_zeromq(poller, socket, POLLIN);
}

void rf_poller_add_monitor(rf_poller *poller, void *monitor)
{
    poller->incomplete |= add_zeromq(poller, monitor, PLAIN_EVENTS);
}

bool rf_is_stirred(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = PLAIN_EVENTS}, 1, 0) > 0;
}

void rf_poller_wait(rf_poller *poller, double seconds)
{
    double longest = poller->incomplete ? BLIND_WAIT : LONGEST_WAIT;
    seconds = poller->ready ? 0 : RF_MAX(RF_MIN(seconds, longest), 0);
    struct timespec limit = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};

    bool failed = ppoll(poller->fds.items, poller->fds.count, &limit, NULL) < 0;
    poller->signalled = failed && errno == EINTR;
    bool blind = failed && !poller->signalled;
    if (blind)
        usleep((useconds_t)(RF_MIN(seconds, BLIND_WAIT) * 1e6));
    poller->stirred = poller->incomplete || blind;
    RF_EACH (fd, &poller->fds)
        poller->stirred |= (fd->events & POLLRDHUP) && fd->revents != 0;
    poller->fds.count = 0;
    poller->ready = poller->incomplete = false;
}
