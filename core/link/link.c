#include "link/link.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* How long messages may trail a hang-up, and so how long closing may wait to send them. */
#define GRACE_MILLISECONDS 300

/* Anyone can open a lifeline over TCP. One that no message has followed by then is a stranger's. */
#define STRANGER_SECONDS 30
#define MOST_PACKETS_AT_ONCE 1000 /* so that a flood cannot keep us from a deadline */

void rf_socket_set(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof value);
}

void *rf_socket_create(void *context, int type)
{
    void *socket = zmq_socket(context, type);
    if (!socket)
        return NULL;
    int64_t largest = RF_MAX_MESSAGE_BYTES;
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &largest, sizeof largest);
    rf_socket_set(socket, ZMQ_SNDHWM, 0); /* never drop or block; the protocol bounds the queues */
    rf_socket_set(socket, ZMQ_LINGER, GRACE_MILLISECONDS);
    rf_socket_set(socket, ZMQ_HANDSHAKE_IVL,
                  0); /* a paused peer is for our own deadline to judge */
    return socket;
}

void rf_socket_suit_tcp(void *socket, const rf_endpoint *endpoint)
{
    rf_socket_set(socket, ZMQ_IPV6, strchr(endpoint->leader.host, ':') != NULL);
    rf_socket_set(socket, ZMQ_HANDSHAKE_IVL, STRANGER_SECONDS * 1000);
    rf_socket_set(socket, ZMQ_TCP_KEEPALIVE, 1); /* for firewalls that forget idle connections */
    rf_socket_set(socket, ZMQ_TCP_KEEPALIVE_IDLE, endpoint->patience);
}

bool rf_socket_receive(void *socket, rf_message *message)
{
    zmq_msg_init(&message->frame);
    if (zmq_msg_recv(&message->frame, socket, ZMQ_DONTWAIT) < 0) {
        zmq_msg_close(&message->frame);
        return false;
    }
    rf_reader *body = &message->body;
    *body = (rf_reader){zmq_msg_data(&message->frame), zmq_msg_size(&message->frame), 0, false};
    message->type = (rf_message_type)rf_get_int(body, RF_MSG_FAILED, RF_MSG_END - 1);
    message->ticket = rf_get_u64(body);
    if (body->failed || zmq_msg_more(&message->frame))
        message->type = RF_MSG_END;
    return true;
}

void rf_message_close(rf_message *message)
{
    zmq_msg_close(&message->frame);
}

uint64_t rf_link_make_id(void)
{
    return rf_random_id() | 1; /* ZeroMQ reserves routing ids whose first byte is zero */
}

void rf_link_close(rf_link *link)
{
    if (link->dialling) {
        rf_private_close(&link->lifeline);
        *link = (rf_link){0};
    }
    if (!rf_link_is_open(link))
        return;
    if (link->monitor) {
        zmq_socket_monitor(link->socket, NULL, 0); /* or its next event would block an I/O thread */
        zmq_close(link->monitor);
    }
    if (!link->accepted) {
        if (rf_link_hung_up(link))
            rf_socket_set(link->socket, ZMQ_LINGER, 0);
        zmq_close(link->socket);
    }
    if (!rf_link_hung_up(link))
        rf_lifeline_send(link->lifeline, (rf_packet){RF_PACKET_GOODBYE, 0, link->sent}, -1);
    rf_private_close(&link->lifeline);
    if (link->granted_handle >= 0)
        close(link->granted_handle);
    *link = (rf_link){0};
}

/* The frame is made first, because a hub that has sent a routing id cannot take it back. */
static bool send_frame(const rf_link *link, zmq_msg_t *frame)
{
    while (link->accepted &&
           zmq_send(link->socket, &link->id, sizeof link->id, ZMQ_SNDMORE | ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    while (zmq_msg_send(frame, link->socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

static refit_status send_message(rf_link *link, const rf_writer *message, const void *tail,
                                 size_t tail_size, refit_error *error)
{
    const msgpack_sbuffer *fields = &message->buffer;
    if (message->failed)
        return rf_fail_memory(error, "a message");
    if (fields->size > RF_MAX_MESSAGE_BYTES)
        return rf_fail(error, REFIT_INVALID, "describing the pieces takes more than 1 GiB");
    if (rf_link_hung_up(link))
        return REFIT_OK;
    zmq_msg_t frame;
    if (zmq_msg_init_size(&frame, fields->size + tail_size) != 0)
        return rf_fail_memory(error, "a message");
    memcpy(mempcpy(zmq_msg_data(&frame), fields->data, fields->size), tail, tail_size);
    if (!send_frame(link, &frame)) {
        refit_status status = rf_fail_errno(error, "sending a message");
        zmq_msg_close(&frame);
        return status;
    }
    link->sent++;
    return REFIT_OK;
}

refit_status rf_link_send_with(rf_link *link, rf_writer message, const void *tail, size_t tail_size,
                               refit_error *error)
{
    refit_status status = send_message(link, &message, tail, tail_size, error);
    rf_writer_free(&message);
    return status;
}

refit_status rf_link_send(rf_link *link, rf_writer message, refit_error *error)
{
    return rf_link_send_with(link, message, "", 0, error);
}

bool rf_link_pass_on(rf_link *link, rf_message *message)
{
    link->received++;
    if (message->type != RF_MSG_SLOTS || !link->remote)
        return true;
    rf_packet slots = {RF_PACKET_SLOTS, message->ticket, rf_get_u64(&message->body)};
    link->slots[slots.value % RF_STREAMS_PER_LINK] = slots;
    rf_message_close(message);
    return false;
}

bool rf_link_receive(rf_link *link, rf_message *message)
{
    while (rf_link_is_open(link) && rf_socket_receive(link->socket, message))
        if (rf_link_pass_on(link, message))
            return true;
    return false;
}

refit_status rf_link_count_buckets(rf_link *link, uint64_t stream, uint64_t count,
                                   refit_error *error)
{
    if (link->remote) { /* where it cannot be forged, nor overtake the bucket */
        rf_writer slots = rf_message_start(RF_MSG_SLOTS, stream);
        rf_put_u64(&slots, count);
        return rf_link_send(link, slots, error);
    }
    if (rf_link_hung_up(link) ||
        rf_lifeline_send(link->lifeline, (rf_packet){RF_PACKET_SLOTS, stream, count}, -1) ||
        errno == EPIPE || errno == ECONNRESET) /* reading the lifeline will show the hang-up */
        return REFIT_OK;
    return rf_fail_errno(error, "passing a bucket to a peer");
}

bool rf_link_peer_counts(const rf_link *link, uint64_t stream)
{
    return link->slots[stream % RF_STREAMS_PER_LINK].value == stream;
}

uint64_t rf_link_peer_buckets(const rf_link *link, uint64_t stream)
{
    return rf_link_peer_counts(link, stream) ? link->slots[stream % RF_STREAMS_PER_LINK].count : 0;
}

void rf_link_abandon(const rf_link *link, uint64_t ticket)
{
    if (rf_link_is_open(link) && !rf_link_hung_up(link))
        rf_lifeline_send(link->lifeline, (rf_packet){RF_PACKET_ABANDON, ticket, 0}, -1);
}

void rf_link_watch(const rf_link *link, rf_poller *poller)
{
    if (link->dialling)
        rf_poller_add_fd(poller, link->lifeline);
    if (!rf_link_is_open(link))
        return;
    if (!link->accepted)
        rf_poller_add_socket(poller, link->socket);
    if (link->monitor && !rf_link_hung_up(link))
        rf_poller_add_monitor(poller, link->monitor);
    rf_poller_add_lifeline(poller, link->lifeline);
}

static void take_packet(rf_link *link, rf_packet packet, int handle)
{
    if (link->remote && packet.kind != RF_PACKET_ABANDON && packet.kind != RF_PACKET_GOODBYE)
        return;
    if (packet.kind == RF_PACKET_HELLO && link->id == 0) {
        link->id = packet.value;
    } else if (packet.kind == RF_PACKET_WANT) {
        link->wanted = packet;
    } else if (packet.kind == RF_PACKET_GRANT) {
        int unused = link->granted_handle;
        link->granted = packet;
        link->granted_handle = handle;
        handle = unused;
    } else if (packet.kind == RF_PACKET_SLOTS) {
        link->slots[packet.value % RF_STREAMS_PER_LINK] = packet;
    } else if (packet.kind == RF_PACKET_ABANDON) {
        link->abandoned = packet.value;
    } else if (packet.kind == RF_PACKET_GOODBYE) {
        link->said_goodbye = true;
        link->promised = packet.count;
    }
    if (handle >= 0)
        close(handle);
}

static rf_lifeline_event next_packet(rf_link *link, rf_packet *packet, int *handle)
{
    rf_lifeline_event event = link->remote ? rf_tcp_receive(link->lifeline, packet, sizeof *packet)
                                           : rf_lifeline_receive(link->lifeline, packet, handle);
    link->unreachable = link->remote && event == RF_LIFELINE_HUNG_UP && errno != 0 &&
                        errno != ECONNRESET && errno != EPIPE;
    bool severed = event == RF_LIFELINE_QUIET && link->monitor && rf_has_message(link->monitor);
    return severed ? RF_LIFELINE_HUNG_UP : event;
}

void rf_link_read_lifeline(rf_link *link)
{
    for (int turn = 0; turn < MOST_PACKETS_AT_ONCE; turn++) {
        if (!rf_link_is_open(link) || rf_link_hung_up(link))
            return;
        rf_packet packet;
        int handle = -1;
        rf_lifeline_event event = next_packet(link, &packet, &handle);
        if (event == RF_LIFELINE_QUIET)
            return;
        if (event == RF_LIFELINE_PACKET)
            take_packet(link, packet, handle);
        if (event == RF_LIFELINE_HUNG_UP || link->said_goodbye)
            rf_link_cut(link);
    }
}

void rf_link_cut(rf_link *link)
{
    rf_private_close(&link->lifeline);
    link->hung_up_at = rf_now();
}

bool rf_link_hung_up(const rf_link *link)
{
    return rf_link_is_open(link) && link->lifeline < 0;
}

bool rf_link_gone(const rf_link *link)
{
    if (!rf_link_hung_up(link))
        return link->accepted && link->remote && link->received == 0 &&
               rf_now() - link->opened_at > STRANGER_SECONDS;
    return (link->said_goodbye && link->received >= link->promised) ||
           rf_now() - link->hung_up_at > GRACE_MILLISECONDS * 1e-3;
}

const char *rf_link_fate(const rf_link *link)
{
    return link->said_goodbye ? "closed" : link->unreachable ? "became unreachable" : "died";
}
