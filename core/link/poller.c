#include "link/poller.h"

#include <errno.h>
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

void rf_poller_add_socket(rf_poller *poller, void *socket)
{
    /* ZMQ_FD signals only changes, so look for messages that have arrived already. */
    int events = 0, fd = -1;
    if (zmq_getsockopt(socket, ZMQ_EVENTS, &events, &(size_t){sizeof events}) != 0 ||
        (events & ZMQ_POLLIN))
        poller->ready = true;
    zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof fd});
    add(poller, fd, POLLIN);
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

    poller->signalled =
        ppoll(poller->fds.items, poller->fds.count, &limit, NULL) < 0 && errno == EINTR;
    poller->stirred = poller->incomplete;
    RF_EACH (fd, &poller->fds)
        poller->stirred |= (fd->events & POLLRDHUP) && fd->revents != 0;
    poller->fds.count = 0;
    poller->ready = poller->incomplete = false;
}
