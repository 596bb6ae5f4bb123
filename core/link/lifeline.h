/* A lifeline is the Unix socket that runs beside each ZeroMQ connection. It does what ZeroMQ
 * cannot: it carries descriptors, it hangs up as soon as the peer dies, and it passes a ring's
 * slots back and forth without waking an I/O thread on each side.
 *
 * Between hosts it is a plain TCP connection, and carries only RF_PACKET_GOODBYE and
 * RF_PACKET_ABANDON: forging those can do no more than cutting it would. */
#ifndef RF_LIFELINE_H
#define RF_LIFELINE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum rf_packet_kind {
    RF_PACKET_HELLO = 1, /* value: the dialler's routing id */
    RF_PACKET_WANT,      /* value: a region's id; count: one of its chunks, or RF_LEASH */
    RF_PACKET_GRANT,     /* the same, with the descriptor unless the region is gone */
    RF_PACKET_SLOTS,     /* value: a stream; count: buckets that the sending side is done with */
    RF_PACKET_GOODBYE,   /* count: messages sent before closing */
    RF_PACKET_ABANDON    /* value: the ticket of a push that this side has given up */
} rf_packet_kind;

/* A socket that a receiver holds while it maps a region. When the owner shuts its end, the receiver
 * unmaps the region and closes the socket, so the owner learns when all have let go. */
#define RF_LEASH UINT64_MAX

/* A stream's id, modulo this, is its lane. */
#define RF_STREAMS_PER_LINK 8

typedef struct rf_packet {
    uint64_t kind, value, count;
} rf_packet;

/* `handle` is a descriptor to pass, or -1. Never blocks, and never raises SIGPIPE. */
bool rf_lifeline_send(int lifeline, rf_packet packet, int handle);

typedef enum rf_lifeline_event {
    RF_LIFELINE_QUIET,
    RF_LIFELINE_PACKET,
    RF_LIFELINE_HUNG_UP
} rf_lifeline_event;

/* With a packet, `*handle` is a descriptor that the caller now owns, or -1. */
rf_lifeline_event rf_lifeline_receive(int lifeline, rf_packet *packet, int *handle);

#endif
