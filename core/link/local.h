/* Unix sockets that admit only their owner, and the files that they leave. */
#ifndef RF_LOCAL_H
#define RF_LOCAL_H

#include <refit/types.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

typedef enum rf_socket_role {
    RF_MESSAGES,
    RF_LIFELINES
} rf_socket_role;

typedef struct rf_local_address {
    struct sockaddr_un name;
    rf_socket_role role;
} rf_local_address;

/* For lifelines, with no file. Only processes in one network namespace can meet there. */
rf_local_address rf_local_abstract(uint64_t id);

/* Both return -1 with errno set on failure, which is EACCES if the peer is another user. */
int rf_local_dial(const rf_local_address *address);
int rf_local_accept(int listener);

typedef struct rf_listener {
    int fd;
    rf_local_address address;
    ino_t inode; /* of the socket file that we made, or 0 */
} rf_listener;

/* It reclaims a dead socket file, but never a live one or any other kind of file. */
refit_status rf_listener_open(rf_listener *listener, rf_local_address address, refit_error *error);

/* Removes the socket file if it is still ours. Does not close `fd`. */
void rf_listener_unlink(const rf_listener *listener);

#endif
