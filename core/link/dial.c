#include "link/dial.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"
#include "link/doorman.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* The kernel tries again ever more slowly, so a fresh call finds a mended network sooner. */
#define LONGEST_CALL 3.0
#define A_FORTNIGHT_IN_MILLISECONDS 1209600000

static bool nobody_listens(int cause)
{
    return cause == ENOENT || cause == ECONNREFUSED || cause == EAGAIN || cause == ENETUNREACH ||
           cause == EHOSTUNREACH || cause == ENETDOWN;
}

/* The hello goes before any message, so that the hub can always tell whose a message is. */
static bool dial_locally(rf_link *link, rf_local_address address)
{
    int lifeline = rf_local_dial(&address);
    uint64_t id = rf_link_make_id();
    if (lifeline >= 0 && !rf_lifeline_send(lifeline, (rf_packet){RF_PACKET_HELLO, id, 0}, -1))
        rf_private_close(&lifeline);
    if (lifeline < 0)
        return false;
    rf_link_close(link);
    *link = (rf_link){.id = id, .lifeline = lifeline, .granted_handle = -1};
    return true;
}

/* A second connection would hide the loss of messages, so ZeroMQ is never to make one, and tells us
 * when the first has ended. Turning reconnection off would discard messages that are not read yet.
 */
static bool guard_connection(rf_link *link, void *context, const rf_endpoint *endpoint)
{
    char name[40] = "";
    rf_append(name, sizeof name, "inproc://%" PRIx64, link->id);
    rf_socket_set(link->socket, ZMQ_RECONNECT_IVL, A_FORTNIGHT_IN_MILLISECONDS);
    rf_socket_suit_tcp(link->socket, endpoint);
    link->monitor = rf_socket_create(context, ZMQ_PAIR);
    return link->monitor && rf_key_secure_client(&endpoint->key, link->socket) &&
           zmq_socket_monitor(link->socket, name,
                              ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CONNECT_RETRIED) == 0 &&
           zmq_connect(link->monitor, name) == 0;
}

/* Opens a link that has its id and its lifeline. */
static refit_status connect_dealer(rf_link *link, void *context, const rf_endpoint *endpoint,
                                   const char *address, refit_error *error)
{
    char url[sizeof endpoint->text] = "";
    bool tcp = rf_endpoint_is_tcp(endpoint);
    rf_append(url, sizeof url, "%s://%s", tcp ? "tcp" : "ipc", address);
    link->socket = rf_socket_create(context, ZMQ_DEALER);
    if (link->socket && (!tcp || guard_connection(link, context, endpoint)) &&
        zmq_setsockopt(link->socket, ZMQ_ROUTING_ID, &link->id, sizeof link->id) == 0 &&
        zmq_connect(link->socket, url) == 0)
        return REFIT_OK;
    refit_status status = rf_fail_errno(error, "connecting to %s", url);
    link->dialling = !link->socket; /* either way, closing it now frees the lifeline */
    rf_link_close(link);
    return status;
}

static refit_status dial_ipc(rf_link *link, void *context, const rf_endpoint *endpoint, int rank,
                             refit_error *error)
{
    rf_local_address messages = rf_endpoint_address(endpoint, rank, RF_MESSAGES);
    if (dial_locally(link, rf_endpoint_address(endpoint, rank, RF_LIFELINES)))
        return connect_dealer(link, context, endpoint, messages.name.sun_path, error);
    if (nobody_listens(errno) || errno == EPIPE || errno == ECONNRESET)
        return REFIT_OK;
    return rf_fail_errno(error, "connecting to ipc://%s, which admits only the user who owns it",
                         messages.name.sun_path);
}

static refit_status start_call(rf_link *link, const rf_endpoint *endpoint,
                               const rf_contact *contact, refit_error *error)
{
    int lifeline = rf_tcp_connect(contact);
    if (lifeline < 0)
        return nobody_listens(errno)
                   ? REFIT_OK
                   : rf_fail_errno(error, "connecting to %s", rf_contact_format(contact).text);
    rf_tcp_set_patience(lifeline, endpoint->patience);
    rf_tcp_expect(lifeline, sizeof(rf_greeting));
    *link = (rf_link){.dialling = true,
                      .remote = true,
                      .lifeline = lifeline,
                      .opened_at = rf_now(),
                      .granted_handle = -1};
    return REFIT_OK;
}

static refit_status check_greeting(const rf_greeting *greeting, const rf_endpoint *endpoint,
                                   const char *place, refit_error *error)
{
    if (greeting->magic != RF_GREETING_MAGIC || greeting->port > UINT16_MAX)
        return rf_fail(error, REFIT_PEER, "what listens at %s is not a librefit sender", place);
    if (greeting->protocol != RF_PROTOCOL_VERSION)
        return rf_fail(error, REFIT_PEER,
                       "the sender at %s speaks protocol %" PRIu64
                       " and this side %d; install the same librefit on both",
                       place, greeting->protocol, RF_PROTOCOL_VERSION);
    if (memcmp(greeting->public_key, endpoint->key.public, RF_KEY_BYTES) != 0)
        return rf_fail(error, REFIT_INVALID,
                       "the sender at %s has another key; give every rank the same one", place);
    return REFIT_OK;
}

static refit_status finish_call(rf_link *link, void *context, const rf_endpoint *endpoint,
                                rf_contact contact, refit_error *error)
{
    rf_greeting greeting;
    rf_lifeline_event event = rf_tcp_receive(link->lifeline, &greeting, sizeof greeting);
    if (event == RF_LIFELINE_QUIET && rf_now() - link->opened_at < LONGEST_CALL)
        return REFIT_OK;
    refit_status status =
        event == RF_LIFELINE_PACKET
            ? check_greeting(&greeting, endpoint, rf_contact_format(&contact).text, error)
            : REFIT_OK;
    if (status != REFIT_OK || event != RF_LIFELINE_PACKET) {
        rf_link_close(link);
        return status;
    }
    rf_tcp_expect(link->lifeline, sizeof(rf_packet));
    link->id = greeting.link_id;
    if (endpoint->shares_memory)
        dial_locally(link, rf_local_abstract(greeting.local_id));
    link->dialling = false;
    contact.port = (int)greeting.port;
    return connect_dealer(link, context, endpoint, rf_contact_format(&contact).text, error);
}

refit_status rf_link_dial(rf_link *link, void *context, rf_endpoint *endpoint, int rank,
                          const rf_contact *told, refit_error *error)
{
    if (!rf_endpoint_is_tcp(endpoint))
        return dial_ipc(link, context, endpoint, rank, error);
    rf_contact contact = rf_endpoint_locate(endpoint, told);
    return link->dialling ? finish_call(link, context, endpoint, contact, error)
                          : start_call(link, endpoint, &contact, error);
}
