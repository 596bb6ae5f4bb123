#include "link/link.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"

#include <errno.h>
#include <unistd.h>

/* How long messages may trail a hang-up, and so how long closing may wait to send them. */
#define GRACE_MILLISECONDS 300

static int set_option(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof value);
}

void *rf_socket_create(void *context, int type)
{
    void *socket = zmq_socket(context, type);
    if (!socket)
        return NULL;
    int64_t largest = RF_MAX_MESSAGE_BYTES;
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &largest, sizeof largest);
    set_option(socket, ZMQ_SNDHWM, 0); /* never drop or block; the protocol bounds the queues */
    set_option(socket, ZMQ_LINGER, GRACE_MILLISECONDS);
    set_option(socket, ZMQ_HANDSHAKE_IVL, 0); /* a paused peer is for our own deadline to judge */
    return socket;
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

static bool nobody_listens(int cause)
{
    return cause == ENOENT || cause == ECONNREFUSED || cause == EAGAIN;
}

refit_status rf_link_dial(rf_link *link, void *context, const rf_endpoint *endpoint, int rank,
                          refit_error *error)
{
    rf_url url = rf_endpoint_url(endpoint, rank);
    int lifeline = rf_endpoint_dial(endpoint, rank, RF_LIFELINES);
    if (lifeline < 0 && nobody_listens(errno))
        return REFIT_OK;
    if (lifeline < 0)
        return rf_fail_errno(error, "connecting to %s, which admits only the user who owns it",
                             url.text);

    /* The hello goes first, so that the hub can always tell whose a message is. Its first byte
     * is set because ZeroMQ reserves routing ids that start with zero. */
    uint64_t id = rf_random_id() | 1;
    rf_lifeline_send(lifeline, (rf_packet){RF_PACKET_HELLO, id, 0}, -1);
    void *socket = rf_socket_create(context, ZMQ_DEALER);
    if (!socket || zmq_setsockopt(socket, ZMQ_ROUTING_ID, &id, sizeof id) != 0 ||
        zmq_connect(socket, url.text) != 0) {
        refit_status status = rf_fail_errno(error, "connecting to %s", url.text);
        if (socket)
            zmq_close(socket);
        rf_private_close(&lifeline);
        return status;
    }
    *link = (rf_link){.socket = socket, .id = id, .lifeline = lifeline, .granted_handle = -1};
    return REFIT_OK;
}

void rf_link_close(rf_link *link)
{
    if (!rf_link_is_open(link))
        return;
    if (!link->accepted) {
        if (rf_link_hung_up(link))
            set_option(link->socket, ZMQ_LINGER, 0);
        zmq_close(link->socket);
    }
    if (!rf_link_hung_up(link))
        rf_lifeline_send(link->lifeline, (rf_packet){RF_PACKET_GOODBYE, 0, link->sent}, -1);
    rf_private_close(&link->lifeline);
    if (link->granted_handle >= 0)
        close(link->granted_handle);
    *link = (rf_link){0};
}

static bool send_frame(void *socket, const void *data, size_t size, int flags)
{
    while (zmq_send(socket, data, size, flags | ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

static refit_status send_message(rf_link *link, const rf_writer *message, refit_error *error)
{
    if (message->failed)
        return rf_fail_memory(error, "a message");
    if (message->buffer.size > RF_MAX_MESSAGE_BYTES)
        return rf_fail(error, REFIT_INVALID, "describing the pieces takes more than 1 GiB");
    if (rf_link_hung_up(link))
        return REFIT_OK;
    if ((link->accepted && !send_frame(link->socket, &link->id, sizeof link->id, ZMQ_SNDMORE)) ||
        !send_frame(link->socket, message->buffer.data, message->buffer.size, 0))
        return rf_fail_errno(error, "sending a message");
    link->sent++;
    return REFIT_OK;
}

refit_status rf_link_send(rf_link *link, rf_writer message, refit_error *error)
{
    refit_status status = send_message(link, &message, error);
    rf_writer_free(&message);
    return status;
}

bool rf_link_receive(rf_link *link, rf_message *message)
{
    if (!rf_link_is_open(link) || !rf_socket_receive(link->socket, message))
        return false;
    link->received++;
    return true;
}

refit_status rf_link_count_buckets(rf_link *link, uint64_t stream, uint64_t count,
                                   refit_error *error)
{
    if (rf_link_hung_up(link) ||
        rf_lifeline_send(link->lifeline, (rf_packet){RF_PACKET_SLOTS, stream, count}, -1) ||
        errno == EPIPE || errno == ECONNRESET) /* reading the lifeline will show the hang-up */
        return REFIT_OK;
    return rf_fail_errno(error, "passing a bucket to a peer");
}

uint64_t rf_link_peer_buckets(const rf_link *link, uint64_t stream)
{
    const rf_packet *slots = &link->slots[stream % RF_STREAMS_PER_LINK];
    return slots->value == stream ? slots->count : 0;
}

void rf_link_watch(const rf_link *link, rf_poller *poller)
{
    if (!rf_link_is_open(link))
        return;
    if (!link->accepted)
        rf_poller_add_socket(poller, link->socket);
    rf_poller_add_lifeline(poller, link->lifeline);
}

static void take_packet(rf_link *link, rf_packet packet, int handle)
{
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

void rf_link_read_lifeline(rf_link *link)
{
    while (rf_link_is_open(link) && !rf_link_hung_up(link)) {
        rf_packet packet;
        int handle;
        rf_lifeline_event event = rf_lifeline_receive(link->lifeline, &packet, &handle);
        if (event == RF_LIFELINE_QUIET)
            return;
        if (event == RF_LIFELINE_PACKET)
            take_packet(link, packet, handle);
        if (event == RF_LIFELINE_HUNG_UP || link->said_goodbye) {
            rf_private_close(&link->lifeline);
            link->hung_up_at = rf_now();
        }
    }
}

bool rf_link_hung_up(const rf_link *link)
{
    return rf_link_is_open(link) && link->lifeline < 0;
}

bool rf_link_gone(const rf_link *link)
{
    return rf_link_hung_up(link) && ((link->said_goodbye && link->received >= link->promised) ||
                                     rf_now() - link->hung_up_at > GRACE_MILLISECONDS * 1e-3);
}

const char *rf_link_fate(const rf_link *link)
{
    return link->said_goodbye ? "closed" : "died";
}
