#include "link/hub.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"

#include <errno.h>
#include <stdlib.h>

/* ZeroMQ's own bind would unlink whatever is at the path, so it is given our listener. */
static refit_status bind_router(rf_hub *hub, const char *scheme, const char *address,
                                refit_error *error)
{
    char url[sizeof(rf_local_address) + 8] = "";
    rf_append(url, sizeof url, "%s://%s", scheme, address);
    if (zmq_setsockopt(hub->router, ZMQ_USE_FD, &hub->messages.fd, sizeof hub->messages.fd) != 0 ||
        zmq_bind(hub->router, url) != 0)
        return rf_fail_errno(error, "binding %s", url);
    hub->bound = true;
    return REFIT_OK;
}

static refit_status open_ipc(rf_hub *hub, const rf_endpoint *endpoint, int rank, refit_error *error)
{
    RF_TRY(
        rf_listener_open(&hub->messages, rf_endpoint_address(endpoint, rank, RF_MESSAGES), error));
    RF_TRY(bind_router(hub, "ipc", hub->messages.address.name.sun_path, error));
    return rf_listener_open(&hub->lifelines, rf_endpoint_address(endpoint, rank, RF_LIFELINES),
                            error);
}

static refit_status open_tcp(rf_hub *hub, void *context, const rf_endpoint *endpoint, int rank,
                             refit_error *error)
{
    rf_contact door;
    RF_TRY(rf_endpoint_place(endpoint, rank, &door, &hub->contact, error));
    rf_contact messages = door;
    messages.port = 0;
    rf_socket_suit_tcp(hub->router, endpoint);
    if (!rf_key_secure_server(&endpoint->key, hub->router) ||
        (hub->messages.fd = rf_tcp_listen(&messages, endpoint->leader.port)) < 0)
        return rf_fail_errno(error, "listening at %s, which must be an address of this machine",
                             messages.host);
    uint64_t local_id = rf_random_id();
    RF_TRY(rf_listener_open(&hub->lifelines, rf_local_abstract(local_id), error));
    RF_TRY(
        rf_doorman_open(&hub->doorman, context, endpoint, &door, messages.port, local_id, error));
    hub->contact.port = door.port;
    return bind_router(hub, "tcp", rf_contact_format(&messages).text, error);
}

refit_status rf_hub_open(rf_hub *hub, void *context, const rf_endpoint *endpoint, int rank,
                         refit_error *error)
{
    *hub = (rf_hub){.messages.fd = -1, .lifelines.fd = -1};
    hub->router = rf_socket_create(context, ZMQ_ROUTER);
    if (!hub->router)
        return rf_fail_errno(error, "making a socket");
    return rf_endpoint_is_tcp(endpoint) ? open_tcp(hub, context, endpoint, rank, error)
                                        : open_ipc(hub, endpoint, rank, error);
}

void rf_hub_close(rf_hub *hub)
{
    if (!hub->router)
        return;
    rf_listener_unlink(&hub->lifelines);
    rf_listener_unlink(&hub->messages);
    if (hub->doorman)
        rf_doorman_stop(hub->doorman);
    if (hub->bound && hub->lifelines.fd >= 0)
        rf_hub_read_lifelines(hub, NULL); /* peers that are not accepted yet need a goodbye too */
    rf_private_close(&hub->lifelines.fd);
    while (hub->links.count > 0)
        rf_hub_drop(hub, 0);
    free(hub->links.items);
    if (hub->bound)
        rf_private_release(hub->messages.fd);
    else
        rf_private_close(&hub->messages.fd);
    zmq_close(hub->router);
    rf_doorman_close(hub->doorman);
    *hub = (rf_hub){0};
}

void rf_hub_watch(const rf_hub *hub, rf_poller *poller)
{
    rf_poller_add_socket(poller, hub->router);
    rf_poller_add_fd(poller, hub->lifelines.fd);
    if (hub->doorman)
        rf_poller_add_fd(poller, rf_doorman_bell(hub->doorman));
    RF_EACH (link, &hub->links)
        rf_link_watch(*link, poller);
}

/* A caller with an id has come over TCP. */
static refit_status add_link(rf_hub *hub, rf_caller caller, refit_error *error)
{
    rf_link *link = malloc(sizeof *link);
    if (!link || !RF_APPEND(&hub->links, link)) {
        free(link);
        rf_private_close(&caller.lifeline);
        return rf_fail_memory(error, "a peer");
    }
    *link = (rf_link){.socket = hub->router,
                      .accepted = true,
                      .id = caller.link_id,
                      .remote = caller.link_id != 0,
                      .lifeline = caller.lifeline,
                      .opened_at = rf_now(),
                      .granted_handle = -1};
    return REFIT_OK;
}

static refit_status accept_peers(rf_hub *hub, refit_error *error)
{
    for (rf_caller caller; hub->doorman && rf_doorman_take(hub->doorman, &caller);)
        RF_TRY(add_link(hub, caller, error));
    for (;;) {
        int lifeline = rf_local_accept(hub->lifelines.fd);
        if (lifeline >= 0)
            RF_TRY(add_link(hub, (rf_caller){lifeline, 0}, error));
        else if (errno != EACCES && errno != ECONNABORTED && errno != EINTR)
            return errno == EAGAIN ? REFIT_OK : rf_fail_errno(error, "accepting a peer");
    }
}

refit_status rf_hub_read_lifelines(rf_hub *hub, refit_error *error)
{
    RF_TRY(accept_peers(hub, error));
    RF_EACH (link, &hub->links)
        rf_link_read_lifeline(*link);
    return REFIT_OK;
}

static rf_link *find_link(const rf_hub *hub, uint64_t id)
{
    RF_EACH (link, &hub->links)
        if (id != 0 && (*link)->id == id)
            return *link;
    return NULL;
}

static bool more_frames(void *socket)
{
    int more = 0;
    zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &(size_t){sizeof more});
    return more;
}

/* Takes the routing id of the next message, unless it has been taken already. */
static bool receive_id(rf_hub *hub)
{
    if (hub->has_next)
        return true;
    int size = zmq_recv(hub->router, &hub->next_id, sizeof hub->next_id, ZMQ_DONTWAIT);
    if (size != sizeof hub->next_id)
        hub->next_id = 0;
    return hub->has_next = size >= 0;
}

/* Takes the rest of that message, keeping its first frame. */
static bool receive_body(rf_hub *hub, rf_message *message)
{
    hub->has_next = false;
    while (!rf_socket_receive(hub->router, message)) /* it is there: only a signal hides it */
        if (errno != EINTR)
            return false;
    while (more_frames(hub->router))
        zmq_recv(hub->router, NULL, 0, ZMQ_DONTWAIT);
    return true;
}

refit_status rf_hub_receive(rf_hub *hub, rf_link **from, rf_message *message, refit_error *error)
{
    *from = NULL;
    while (!*from && receive_id(hub)) {
        if (!find_link(hub, hub->next_id)) /* if this fails, the message waits for the next call */
            RF_TRY(rf_hub_read_lifelines(hub, error));
        rf_link *link = find_link(hub, hub->next_id);
        if (!receive_body(hub, message))
            break;
        if (!link)
            rf_message_close(message);
        else if (rf_link_pass_on(link, message))
            *from = link;
    }
    return REFIT_OK;
}

void rf_hub_drop(rf_hub *hub, size_t index)
{
    rf_link_close(hub->links.items[index]);
    free(hub->links.items[index]);
    RF_REMOVE(&hub->links, index);
}
