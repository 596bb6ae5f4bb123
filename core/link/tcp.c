#include "link/tcp.h"

#include "base/error.h"
#include "base/fork.h"
#include "link/poller.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>

#define PROBES 6

typedef union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} address;

/* Its family is AF_UNSPEC unless the host is numeric. */
static address address_of(const char *host, int port)
{
    address made = {.v6 = {.sin6_family = AF_UNSPEC, .sin6_port = htons((uint16_t)port)}};
    if (inet_pton(AF_INET, host, &made.v4.sin_addr) == 1)
        made.any.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, host, &made.v6.sin6_addr) == 1)
        made.any.sa_family = AF_INET6;
    return made;
}

static void set_host(rf_contact *contact, const address *from)
{
    bool v4 = from->any.sa_family == AF_INET;
    inet_ntop(from->any.sa_family, v4 ? (const void *)&from->v4.sin_addr : &from->v6.sin6_addr,
              contact->host, sizeof contact->host);
}

refit_status rf_tcp_resolve(const char *name, rf_contact *contact, refit_error *error)
{
    struct addrinfo *all;
    int result = getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);
    if (result != 0)
        return rf_fail(error, REFIT_INVALID, "looking up the endpoint's host '%s': %s", name,
                       gai_strerror(result));
    const struct addrinfo *chosen = all;
    for (const struct addrinfo *each = all->ai_next; each; each = each->ai_next)
        if (chosen->ai_family != AF_INET && each->ai_family == AF_INET)
            chosen = each;
    set_host(contact, (const address *)chosen->ai_addr);
    freeaddrinfo(all);
    return REFIT_OK;
}

bool rf_tcp_is_address(const char *name)
{
    return address_of(name, 0).any.sa_family != AF_UNSPEC;
}

static bool is_loopback(const address *given)
{
    return given->any.sa_family == AF_INET
               ? ntohl(given->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
               : IN6_IS_ADDR_LOOPBACK(&given->v6.sin6_addr);
}

refit_status rf_tcp_own_host(const rf_contact *peer, rf_contact *own, refit_error *error)
{
    /* Connecting a datagram socket sends nothing, but picks the route. */
    address theirs = address_of(peer->host, peer->port), ours = {0};
    int probe = rf_private_socket(theirs.any.sa_family, SOCK_DGRAM);
    bool found = probe >= 0 && connect(probe, &theirs.any, sizeof theirs) == 0 &&
                 getsockname(probe, &ours.any, &(socklen_t){sizeof ours}) == 0;
    rf_private_close(&probe);
    if (!found)
        return rf_fail_errno(error, "finding the way to %s", peer->host);
    set_host(own, is_loopback(&ours) ? &theirs : &ours);
    return REFIT_OK;
}

rf_contact rf_tcp_any_host(const rf_contact *like)
{
    return strchr(like->host, ':') ? (rf_contact){"::", like->port}
                                   : (rf_contact){"0.0.0.0", like->port};
}

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

static int bind_at(const rf_contact *contact, int *port)
{
    address place = address_of(contact->host, contact->port);
    int fd = rf_private_socket(place.any.sa_family, SOCK_STREAM);
    if (fd < 0)
        return fd;
    /* This passes over a dead sender's closing connections, but never over a live listener. */
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(fd, &place.any, sizeof place) != 0 ||
        getsockname(fd, &place.any, &(socklen_t){sizeof place}) != 0)
        rf_private_close(&fd);
    *port = ntohs(place.v4.sin_port);
    return fd;
}

int rf_tcp_listen(rf_contact *contact, int reserved)
{
    int port = 0, fd = bind_at(contact, &port);
    if (fd >= 0 && contact->port == 0 && port == reserved) {
        int held = fd; /* so that the kernel picks another */
        fd = bind_at(contact, &port);
        rf_private_close(&held);
    }
    if (fd >= 0 && listen(fd, SOMAXCONN) == 0)
        contact->port = port;
    else
        rf_private_close(&fd);
    return fd;
}

int rf_tcp_connect(const rf_contact *contact)
{
    address place = address_of(contact->host, contact->port);
    int fd = rf_private_socket(place.any.sa_family, SOCK_STREAM);
    if (fd < 0)
        return fd;
    /* Or the port that the kernel picks for us could not be listened at meanwhile. */
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (connect(fd, &place.any, sizeof place) != 0 && errno != EINPROGRESS)
        rf_private_close(&fd);
    return fd;
}

void rf_tcp_set_patience(int connection, int seconds)
{
    int interval = RF_MAX(seconds / PROBES, 1);
    set_option(connection, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(connection, IPPROTO_TCP, TCP_KEEPIDLE, interval);
    set_option(connection, IPPROTO_TCP, TCP_KEEPINTVL, interval);
    set_option(connection, IPPROTO_TCP, TCP_USER_TIMEOUT, seconds * 1000);
    set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
}

void rf_tcp_expect(int connection, size_t size)
{
    set_option(connection, SOL_SOCKET, SO_RCVLOWAT, (int)size);
}

rf_lifeline_event rf_tcp_receive(int connection, void *record, size_t size)
{
    if (!rf_is_stirred(connection))
        return RF_LIFELINE_QUIET;
    errno = 0;
    return recv(connection, record, size, 0) == (ssize_t)size ? RF_LIFELINE_PACKET
                                                              : RF_LIFELINE_HUNG_UP;
}

rf_contact_text rf_contact_format(const rf_contact *contact)
{
    rf_contact_text out = {""};
    rf_append(out.text, sizeof out.text, strchr(contact->host, ':') ? "[%s]:%d" : "%s:%d",
              contact->host, contact->port);
    return out;
}
