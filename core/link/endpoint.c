#include "link/endpoint.h"

#include "base/error.h"
#include "base/system.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IPC "ipc://"
#define TCP "tcp://"
#define LONGEST_SUFFIX "+4095h"
#define LEAST_PATIENCE 2
#define MOST_PATIENCE 30
#define RESOLVED_LIFE 5.0 /* a restarted trainer may have a new address */

static refit_status refuse(const char *text, refit_error *error)
{
    return rf_fail(error, REFIT_INVALID,
                   "the endpoint '%s' is not \"ipc://\" and the path of a socket file, such as "
                   "ipc:///tmp/job7/refit, or \"tcp://\" and a host and port, such as "
                   "tcp://trainer-0:29600",
                   text);
}

static refit_status parse_ipc(const char *text, rf_endpoint *out, refit_error *error)
{
    const char *path = text + strlen(IPC);
    if (!path[0] || path[0] == '@' || path[strlen(path) - 1] == '/')
        return refuse(text, error);
    char folder[PATH_MAX] = "";
    if (path[0] != '/' && !getcwd(folder, sizeof folder))
        return rf_fail_errno(error, "resolving the endpoint '%s'", text);
    size_t most = sizeof out->path - sizeof LONGEST_SUFFIX;
    int length =
        snprintf(out->path, sizeof out->path, "%s%s%s", folder, folder[0] ? "/" : "", path);
    if ((size_t)length > most)
        return rf_fail(error, REFIT_INVALID,
                       "the full path of the endpoint '%s' has %d bytes; a socket's may have %zu",
                       text, length, most);
    rf_append(out->text, sizeof out->text, IPC "%s", out->path);
    return REFIT_OK;
}

static refit_status parse_tcp(const char *text, rf_endpoint *out, refit_error *error)
{
    const char *host = text + strlen(TCP), *colon = strrchr(host, ':');
    size_t length = colon ? (size_t)(colon - host) : 0;
    bool bracketed = length > 2 && host[0] == '[' && colon[-1] == ']';
    if (length == 0 || length > RF_MAX_HOST_BYTES || (!bracketed && memchr(host, ':', length)))
        return refuse(text, error);
    size_t digits = strspn(colon + 1, "0123456789");
    long port = strtol(colon + 1, NULL, 10);
    if (colon[1 + digits] || digits > 5 || port < 1 || port > UINT16_MAX)
        return rf_fail(error, REFIT_INVALID, "the port in the endpoint '%s' must be 1 to 65535",
                       text);
    memcpy(out->host, host + bracketed, length - (bracketed ? 2 : 0));
    if (strcmp(out->host, "*") == 0)
        memcpy(out->host, "0.0.0.0", sizeof "0.0.0.0");
    rf_append(out->text, sizeof out->text, "%s", text);
    out->leader.port = (int)port;
    out->resolved_at = rf_now();
    return rf_tcp_resolve(out->host, &out->leader, error);
}

refit_status rf_endpoint_parse(const char *text, const char *key, double timeout, rf_endpoint *out,
                               refit_error *error)
{
    const char *sharing = getenv("REFIT_SHARED_MEMORY");
    /* A lost link must be found before the update times out, or it would fail the next one too. */
    double patience = RF_MIN(timeout / 2, MOST_PATIENCE);
    *out = (rf_endpoint){.patience = (int)RF_MAX(patience, LEAST_PATIENCE),
                         .shares_memory = !sharing || strcmp(sharing, "0") != 0};
    text = text ? text : "";
    if (strncmp(text, IPC, strlen(IPC)) == 0)
        return parse_ipc(text, out, error);
    if (strncmp(text, TCP, strlen(TCP)) != 0)
        return refuse(text, error);
    RF_TRY(parse_tcp(text, out, error));
    return rf_key_parse(key, &out->key, error);
}

rf_local_address rf_endpoint_address(const rf_endpoint *endpoint, int rank, rf_socket_role role)
{
    rf_local_address address = {{.sun_family = AF_UNIX}, role};
    char *path = address.name.sun_path;
    rf_append(path, sizeof address.name.sun_path, "%s", endpoint->path);
    if (rank > 0 || role == RF_LIFELINES)
        rf_append(path, sizeof address.name.sun_path, "+%d%s", rank,
                  role == RF_LIFELINES ? "h" : "");
    return address;
}

refit_status rf_endpoint_place(const rf_endpoint *endpoint, int rank, rf_contact *listening,
                               rf_contact *told, refit_error *error)
{
    *listening = rank == 0 ? endpoint->leader : (rf_contact){0};
    if (rank > 0)
        RF_TRY(rf_tcp_own_host(&endpoint->leader, listening, error));
    *told = strcmp(listening->host, endpoint->leader.host) == 0 ? (rf_contact){0} : *listening;
    /* A machine often takes its own name for a loopback address, which no other could reach. */
    if (!rf_tcp_is_address(endpoint->host) && strcmp(endpoint->host, "localhost") != 0)
        *listening = rf_tcp_any_host(listening);
    return REFIT_OK;
}

rf_contact rf_endpoint_locate(rf_endpoint *endpoint, const rf_contact *told)
{
    if (!told && rf_now() - endpoint->resolved_at > RESOLVED_LIFE) {
        rf_tcp_resolve(endpoint->host, &endpoint->leader, NULL); /* or keep the last address */
        endpoint->resolved_at = rf_now();
    }
    rf_contact contact = told && told->host[0] ? *told : endpoint->leader;
    contact.port = told ? told->port : contact.port;
    return contact;
}
