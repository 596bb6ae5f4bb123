/* Waiting on ZeroMQ sockets and descriptors together. Unlike zmq_poll, the wait itself touches no
 * socket, so it can run while another thread holds them. All zeros is an empty poller. */
#ifndef RF_POLLER_H
#define RF_POLLER_H

#include "base/array.h"

#include <poll.h>

typedef struct rf_poller {
    RF_ARRAY(struct pollfd) fds;
    bool idle;       /* set by its owner: lifelines wake it only by hanging up */
    bool ready;      /* a socket has a message already */
    bool incomplete; /* its descriptors do not tell all, so it must not sleep long */
    bool stirred;    /* the last wait found a descriptor, other than ZeroMQ's, readable */
    bool signalled;  /* the last wait was cut short by a signal */
} rf_poller;

/* A negative `fd` is ignored. */
void rf_poller_add_fd(rf_poller *poller, int fd);
void rf_poller_add_lifeline(rf_poller *poller, int fd);

/* Using the socket between this and the wait may lose a wake-up. */
void rf_poller_add_socket(rf_poller *poller, void *socket);
/* The same for a socket whose messages count as stirring. */
void rf_poller_add_monitor(rf_poller *poller, void *monitor);

bool rf_has_message(void *socket);

/* Whether the descriptor would end a wait at once. */
bool rf_is_stirred(int fd);

/* Waits up to `seconds`, which may be INFINITY, and empties the poller. */
void rf_poller_wait(rf_poller *poller, double seconds);

#endif
