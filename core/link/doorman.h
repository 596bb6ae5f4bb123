/* A doorman is the thread that minds a sender rank's TCP port, also between pushes. It greets each
 * caller, keeps its connection as a lifeline for the hub, and checks ZeroMQ clients' keys. */
#ifndef RF_DOORMAN_H
#define RF_DOORMAN_H

#include "link/endpoint.h"

#define RF_GREETING_MAGIC UINT64_C(0x746966657262696c) /* "librefit" */

/* What a caller is sent. None of it is secret, and none admits anyone. */
typedef struct rf_greeting {
    uint64_t magic, protocol;
    uint64_t link_id;  /* the routing id that goes with this lifeline */
    uint64_t port;     /* of the hub's ZeroMQ socket */
    uint64_t local_id; /* names the hub's Unix socket, for a caller on the same host */
    uint8_t public_key[RF_KEY_BYTES];
} rf_greeting;

typedef struct rf_caller {
    int lifeline;
    uint64_t link_id;
} rf_caller;

typedef struct rf_doorman rf_doorman;

/* Listens at `place`, and sets its port if that is 0. `port` and `local_id` go in each greeting.
 * Close `*out` even after a failure. */
refit_status rf_doorman_open(rf_doorman **out, void *context, const rf_endpoint *endpoint,
                             rf_contact *place, int port, uint64_t local_id, refit_error *error);
/* Callers can still be taken afterwards. */
void rf_doorman_stop(rf_doorman *doorman);
/* Accepts NULL. */
void rf_doorman_close(rf_doorman *doorman);

/* Readable while there may be callers to take. */
int rf_doorman_bell(const rf_doorman *doorman);

/* Hands over a caller, if one is waiting. A caller is here before it has been greeted. */
bool rf_doorman_take(rf_doorman *doorman, rf_caller *caller);

#endif
