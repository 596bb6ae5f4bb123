/* Endpoints, and the socket files that they stand for. */
#ifndef RF_ENDPOINT_H
#define RF_ENDPOINT_H

#include <refit/types.h>
#include <sys/types.h>
#include <sys/un.h>

typedef struct rf_endpoint {
    char path[sizeof((struct sockaddr_un *)0)->sun_path]; /* absolute */
} rf_endpoint;

refit_status rf_endpoint_parse(const char *text, rf_endpoint *out, refit_error *error);

/* Each sender rank has two sockets. Rank 0's message socket is the endpoint itself. */
typedef enum rf_socket_role {
    RF_MESSAGES,
    RF_LIFELINES
} rf_socket_role;

struct sockaddr_un rf_endpoint_address(const rf_endpoint *endpoint, int rank, rf_socket_role role);

/* The same as a ZeroMQ address. */
typedef struct rf_url {
    char text[sizeof "ipc://" + sizeof(rf_endpoint)];
} rf_url;

rf_url rf_endpoint_url(const rf_endpoint *endpoint, int rank);

/* Both return -1 with errno set on failure, which is EACCES if the peer is another user. */
int rf_endpoint_dial(const rf_endpoint *endpoint, int rank, rf_socket_role role);
int rf_endpoint_accept(int listener);

typedef struct rf_listener {
    int fd;
    struct sockaddr_un address;
    ino_t inode; /* of the socket file that we made, or 0 */
} rf_listener;

/* Listens, for this user only. It reclaims a dead socket file, but never a live one or any other
 * kind of file. */
refit_status rf_listener_open(rf_listener *listener, const rf_endpoint *endpoint, int rank,
                              rf_socket_role role, refit_error *error);

/* Removes the socket file if it is still ours. Does not close `fd`. */
void rf_listener_unlink(const rf_listener *listener);

#endif
