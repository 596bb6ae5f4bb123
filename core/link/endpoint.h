/* Endpoints: what the user's text stands for, and so where each sender rank listens. */
#ifndef RF_ENDPOINT_H
#define RF_ENDPOINT_H

#include "link/key.h"
#include "link/local.h"
#include "link/tcp.h"

#define RF_MAX_HOST_BYTES 253

typedef struct rf_endpoint {
    char text[RF_MAX_HOST_BYTES + sizeof "tcp://[]:65535"]; /* for messages */
    char path[sizeof((struct sockaddr_un *)0)->sun_path];   /* absolute; "" for tcp:// */

    char host[RF_MAX_HOST_BYTES + 1];
    rf_contact leader; /* sender rank 0, as the host resolved at `resolved_at` */
    double resolved_at;
    rf_key key;
    int patience;       /* seconds for which another host may be out of reach */
    bool shares_memory; /* with a sender rank that turns out to be on this host */
} rf_endpoint;

/* `key` may be NULL. `timeout` is an update's. */
refit_status rf_endpoint_parse(const char *text, const char *key, double timeout, rf_endpoint *out,
                               refit_error *error);

static inline bool rf_endpoint_is_tcp(const rf_endpoint *endpoint)
{
    return endpoint->path[0] == '\0';
}

/* For ipc://. Each sender rank has two sockets, and rank 0's message socket is the endpoint. */
rf_local_address rf_endpoint_address(const rf_endpoint *endpoint, int rank, rf_socket_role role);

/* For tcp://. Gives the address that a sender rank listens at, with port 0 unless it is rank 0, and
 * the host that it tells others, which is "" if it is rank 0's. */
refit_status rf_endpoint_place(const rf_endpoint *endpoint, int rank, rf_contact *listening,
                               rf_contact *told, refit_error *error);

/* For tcp://. Where to dial the rank that told us `told`, or with NULL rank 0. */
rf_contact rf_endpoint_locate(rf_endpoint *endpoint, const rf_contact *told);

#endif
