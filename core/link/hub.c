#include "link/hub.h"

#include "base/error.h"
#include "base/fork.h"

#include <errno.h>
#include <stdlib.h>

/* ZeroMQ's own bind would unlink whatever is at the path, so it is given our listener. */
static refit_status bind_router(rf_hub *hub, const rf_endpoint *endpoint, int rank,
                                refit_error *error)
{
    rf_listener *listener = &hub->messages;
    rf_url url = rf_endpoint_url(endpoint, rank);
    RF_TRY(rf_listener_open(listener, endpoint, rank, RF_MESSAGES, error));
    if (zmq_setsockopt(hub->router, ZMQ_USE_FD, &listener->fd, sizeof listener->fd) == 0 &&
        zmq_bind(hub->router, url.text) == 0)
        return REFIT_OK;
    rf_private_close(&listener->fd);
    return rf_fail_errno(error, "binding %s", url.text);
}

refit_status rf_hub_open(rf_hub *hub, void *context, const rf_endpoint *endpoint, int rank,
                         refit_error *error)
{
    *hub = (rf_hub){.messages.fd = -1, .lifelines.fd = -1};
    hub->router = rf_socket_create(context, ZMQ_ROUTER);
    if (!hub->router)
        return rf_fail_errno(error, "making a socket");
    RF_TRY(bind_router(hub, endpoint, rank, error));
    return rf_listener_open(&hub->lifelines, endpoint, rank, RF_LIFELINES, error);
}

void rf_hub_close(rf_hub *hub)
{
    if (!hub->router)
        return;
    rf_listener_unlink(&hub->lifelines);
    rf_listener_unlink(&hub->messages);
    if (hub->lifelines.fd >= 0)
        rf_hub_read_lifelines(hub, NULL); /* peers that are not accepted yet need a goodbye too */
    rf_private_close(&hub->lifelines.fd);
    while (hub->links.count > 0)
        rf_hub_drop(hub, 0);
    free(hub->links.items);
    rf_private_release(hub->messages.fd);
    zmq_close(hub->router);
    hub->router = NULL;
}

void rf_hub_watch(const rf_hub *hub, rf_poller *poller)
{
    rf_poller_add_socket(poller, hub->router);
    rf_poller_add_fd(poller, hub->lifelines.fd);
    RF_EACH (link, &hub->links)
        rf_link_watch(*link, poller);
}

static refit_status accept_peers(rf_hub *hub, refit_error *error)
{
    for (;;) {
        int lifeline = rf_endpoint_accept(hub->lifelines.fd);
        if (lifeline < 0 && (errno == EACCES || errno == ECONNABORTED || errno == EINTR))
            continue;
        if (lifeline < 0)
            return errno == EAGAIN ? REFIT_OK : rf_fail_errno(error, "accepting a peer");

        rf_link *link = malloc(sizeof *link);
        if (!link || !RF_APPEND(&hub->links, link)) {
            free(link);
            rf_private_close(&lifeline);
            return rf_fail_memory(error, "a peer");
        }
        *link = (rf_link){
            .socket = hub->router, .accepted = true, .lifeline = lifeline, .granted_handle = -1};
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

/* Takes one whole message, keeping the first frame after the routing id. */
static bool receive_routed(void *router, uint64_t *id, rf_message *message)
{
    int size = zmq_recv(router, id, sizeof *id, ZMQ_DONTWAIT);
    if (size < 0)
        return false;
    if (size != sizeof *id)
        *id = 0;
    while (!rf_socket_receive(router, message)) /* the frame is there: only a signal hides it */
        if (errno != EINTR)
            return false;
    while (more_frames(router))
        zmq_recv(router, NULL, 0, ZMQ_DONTWAIT);
    return true;
}

refit_status rf_hub_receive(rf_hub *hub, rf_link **from, rf_message *message, refit_error *error)
{
    *from = NULL;
    for (uint64_t id; receive_routed(hub->router, &id, message);) {
        refit_status status = find_link(hub, id) ? REFIT_OK : rf_hub_read_lifelines(hub, error);
        if (status == REFIT_OK && (*from = find_link(hub, id))) {
            (*from)->received++;
            return REFIT_OK;
        }
        rf_message_close(message);
        RF_TRY(status);
    }
    return REFIT_OK;
}

void rf_hub_drop(rf_hub *hub, size_t index)
{
    rf_link_close(hub->links.items[index]);
    free(hub->links.items[index]);
    RF_REMOVE(&hub->links, index);
}
