/* A hub: the listening end of many links. Each sender rank has one. Nothing here blocks. */
#ifndef RF_HUB_H
#define RF_HUB_H

#include "link/doorman.h"
#include "link/link.h"

typedef struct rf_hub {
    void *router; /* NULL in a hub that is not open */
    rf_listener messages, lifelines;
    bool bound;          /* the router owns the listener for messages */
    rf_doorman *doorman; /* only for tcp:// */
    rf_contact contact;  /* where to tell others that it listens */
    RF_ARRAY(rf_link *) links;
    bool has_next; /* the router has given a routing id, but not yet its message */
    uint64_t next_id;
} rf_hub;

/* Close it even after a failure. */
refit_status rf_hub_open(rf_hub *hub, void *context, const rf_endpoint *endpoint, int rank,
                         refit_error *error);
void rf_hub_close(rf_hub *hub);

void rf_hub_watch(const rf_hub *hub, rf_poller *poller);

/* Accepts new peers, and reads every lifeline. */
refit_status rf_hub_read_lifelines(rf_hub *hub, refit_error *error);

/* Takes the next message, which the caller closes, and gives its link; or gives NULL if there is
 * none. Messages from anyone without a lifeline are dropped. */
refit_status rf_hub_receive(rf_hub *hub, rf_link **from, rf_message *message, refit_error *error);

/* Closes and frees the link at `index`. The last link takes its place. */
void rf_hub_drop(rf_hub *hub, size_t index);

#endif
