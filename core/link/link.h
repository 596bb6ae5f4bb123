/* A link to one peer: ZeroMQ for messages, and a lifeline. Nothing here blocks. */
#ifndef RF_LINK_H
#define RF_LINK_H

#include "link/endpoint.h"
#include "link/lifeline.h"
#include "link/poller.h"
#include "wire/protocol.h"

#include <zmq.h>

typedef struct rf_link {
    void *socket;  /* its own DEALER, or its hub's ROUTER; NULL in a link that is not open */
    bool accepted; /* by a hub */
    uint64_t id;   /* the dialler's routing id; 0 until its hello has come */
    bool dialling; /* it is not open yet, but its lifeline is waiting for a greeting */
    bool remote;   /* its lifeline is TCP, so the two sides can share no memory */
    int lifeline;  /* -1 once it has hung up */
    void *monitor; /* of a DEALER over TCP: it has a message when the connection has ended */
    double opened_at, hung_up_at;
    bool said_goodbye, unreachable;
    uint64_t sent, received, promised; /* messages; a goodbye says how many to expect */
    rf_packet wanted;                  /* the peer's request for a region; all zeros if none */
    rf_packet granted;                 /* its last answer to ours */
    int granted_handle;
    rf_packet slots[RF_STREAMS_PER_LINK]; /* the latest RF_PACKET_SLOTS for each lane */
    uint64_t abandoned;                   /* the ticket in the latest RF_PACKET_ABANDON */
} rf_link;

typedef struct rf_message {
    zmq_msg_t frame;
    rf_message_type type; /* RF_MSG_END if the header is malformed */
    uint64_t ticket;
    rf_reader body;
} rf_message;

/* Makes a ZeroMQ socket with our limits. NULL, with errno set, on failure. */
void *rf_socket_create(void *context, int type);
void rf_socket_set(void *socket, int option, int value);
void rf_socket_suit_tcp(void *socket, const rf_endpoint *endpoint);

/* Takes the socket's next frame, if there is one. The caller closes it. */
bool rf_socket_receive(void *socket, rf_message *message);
void rf_message_close(rf_message *message);

uint64_t rf_link_make_id(void);

/* Says goodbye. Accepts a link that is not open. */
void rf_link_close(rf_link *link);

static inline bool rf_link_is_open(const rf_link *link)
{
    return link->socket != NULL;
}

/* Queues the message and frees it. What is sent to a dead peer is lost without an error. */
refit_status rf_link_send(rf_link *link, rf_writer message, refit_error *error);
/* The same, with raw bytes after the fields. */
refit_status rf_link_send_with(rf_link *link, rf_writer message, const void *tail, size_t tail_size,
                               refit_error *error);

/* For a dialled link; a hub receives for its own. */
bool rf_link_receive(rf_link *link, rf_message *message);

/* Counts a message that has come. False, having closed it, if it was for the link itself. */
bool rf_link_pass_on(rf_link *link, rf_message *message);

/* Each side counts the buckets of a stream that it is done with: the sender when it has packed
 * one, and the receiver when it has unpacked one. */
refit_status rf_link_count_buckets(rf_link *link, uint64_t stream, uint64_t count,
                                   refit_error *error);
uint64_t rf_link_peer_buckets(const rf_link *link, uint64_t stream);
/* Whether the peer has given any count for that stream, even 0. */
bool rf_link_peer_counts(const rf_link *link, uint64_t stream);

/* Tells the peer not to wait for this side in that push. Accepts a link that is not open. */
void rf_link_abandon(const rf_link *link, uint64_t ticket);

void rf_link_watch(const rf_link *link, rf_poller *poller);
void rf_link_read_lifeline(rf_link *link);
/* Hangs up with no goodbye. It needs no memory, so it can tell a peer that no message can. */
void rf_link_cut(rf_link *link);

/* The peer has closed or died. Its last messages may still be on their way. */
bool rf_link_hung_up(const rf_link *link);
/* It has hung up, and nothing more will come. */
bool rf_link_gone(const rf_link *link);
/* "closed", "died" or "became unreachable". */
const char *rf_link_fate(const rf_link *link);

#endif
