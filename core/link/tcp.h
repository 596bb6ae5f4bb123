/* Plain TCP sockets, which are non-blocking, and which no child inherits. */
#ifndef RF_TCP_H
#define RF_TCP_H

#include "link/lifeline.h"
#include "wire/protocol.h"

/* Sets the contact's host to the address of a name, an IPv4 one if there is any. */
refit_status rf_tcp_resolve(const char *name, rf_contact *contact, refit_error *error);

bool rf_tcp_is_address(const char *name);

/* Gives this machine's address on its way to `peer`, or the peer's if that is this machine. */
refit_status rf_tcp_own_host(const rf_contact *peer, rf_contact *own, refit_error *error);

/* The address that stands for every interface of the same family, with the same port. */
rf_contact rf_tcp_any_host(const rf_contact *like);

/* Both return -1 with errno set on failure. Listening at port 0 picks one, and sets it; it is
 * never `reserved`, where rank 0 may have yet to listen. */
int rf_tcp_listen(rf_contact *contact, int reserved);
int rf_tcp_connect(const rf_contact *contact);

/* Has the kernel break the connection when the other host has not answered for that long. */
void rf_tcp_set_patience(int connection, int seconds);

/* The connection wakes a poller only for a whole record of that size, or for its end. */
void rf_tcp_expect(int connection, size_t size);
/* Reads the record that is expected. After RF_LIFELINE_HUNG_UP, errno is the cause or 0. */
rf_lifeline_event rf_tcp_receive(int connection, void *record, size_t size);

/* "host:port", or "[host]:port". */
typedef struct rf_contact_text {
    char text[sizeof(rf_contact) + 8];
} rf_contact_text;

rf_contact_text rf_contact_format(const rf_contact *contact);

#endif
