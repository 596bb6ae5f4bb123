#include "endpoint.h"

#include "finding.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <netdb.h>
#include <refit/sender.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SUBJECT "endpoint"
#define IPC "ipc://"
#define TCP "tcp://"
#define IN_USE "receivers can join it if that is their trainer; a new trainer needs another"

/* The last rank of the largest trainer meets all the library's checks, and nobody is calling it. */
static bool is_accepted(const char *endpoint)
{
    refit_sender_config config = {.size = sizeof config,
                                  .options = {.endpoint = endpoint,
                                              .rank = REFIT_MAX_RANKS - 1,
                                              .world_size = REFIT_MAX_RANKS}};
    refit_sender *sender;
    refit_error error;
    if (refit_sender_open(&config, &sender, &error) != REFIT_OK) {
        print_finding(VERDICT_FAILED, SUBJECT, "%s", error.message);
        return false;
    }
    refit_sender_close(sender);
    return true;
}

/* Returns errno, or 0. */
static int try_socket(int type, const struct sockaddr *place, socklen_t size, bool binds)
{
    int probe = socket(place->sa_family, type, 0);
    if (probe < 0)
        return errno;
    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    int cause = (binds ? bind(probe, place, size) : connect(probe, place, size)) == 0 ? 0 : errno;
    close(probe);
    return cause;
}

static void examine_socket_file(const char *path)
{
    struct sockaddr_un place = {.sun_family = AF_UNIX};
    snprintf(place.sun_path, sizeof place.sun_path, "%s", path);
    /* A live sender's socket is of another type, so this finds it without connecting. */
    int cause = try_socket(SOCK_DGRAM, (struct sockaddr *)&place, sizeof place, false);
    if (cause == ECONNREFUSED)
        print_finding(VERDICT_OK, SUBJECT, "%s is a dead socket, which a sender reclaims", path);
    else if (cause == 0 || cause == EPROTOTYPE)
        print_finding(VERDICT_NOTE, SUBJECT, "%s is in use: " IN_USE, path);
    else
        print_finding(VERDICT_FAILED, SUBJECT, "%s: %s; choose another", path, strerror(cause));
}

static void examine_ipc(const char *endpoint)
{
    const char *path = endpoint + strlen(IPC);
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *folder = dirname(copy);
    bool had_folder = access(folder, F_OK) == 0, accepted = is_accepted(endpoint);
    if (!had_folder)
        rmdir(folder);
    if (!accepted)
        return;
    struct stat file;
    if (lstat(path, &file) != 0)
        print_finding(VERDICT_OK, SUBJECT, "%s is free, and its folder can be written", path);
    else if (S_ISSOCK(file.st_mode))
        examine_socket_file(path);
    else
        print_finding(VERDICT_FAILED, SUBJECT, "%s exists and is not a socket; choose another",
                      path);
}

static void examine_port(const struct addrinfo *place, const char *port)
{
    char host[NI_MAXHOST] = "";
    getnameinfo(place->ai_addr, place->ai_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    int cause = try_socket(SOCK_STREAM, place->ai_addr, place->ai_addrlen, true);
    if (cause == 0)
        print_finding(VERDICT_OK, SUBJECT, "port %s is free at %s, on this machine", port, host);
    else if (cause == EADDRINUSE)
        print_finding(VERDICT_NOTE, SUBJECT, "port %s is in use at %s: " IN_USE, port, host);
    else if (cause == EADDRNOTAVAIL)
        print_finding(VERDICT_NOTE, SUBJECT,
                      "%s is another machine, so sender rank 0 must run there; run this there to "
                      "check the port",
                      host);
    else
        print_finding(VERDICT_FAILED, SUBJECT, "port %s at %s: %s; choose another", port, host,
                      strerror(cause));
}

/* The endpoint is known to be well formed. As the library does, this prefers IPv4. */
static void examine_tcp(const char *endpoint)
{
    const char *start = endpoint + strlen(TCP), *colon = strrchr(start, ':'), *port = colon + 1;
    int bracket = start[0] == '[';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", (int)(colon - start) - 2 * bracket, start + bracket);
    print_finding(VERDICT_OK, "key", "REFIT_KEY is well formed");

    struct addrinfo *all;
    int result = getaddrinfo(strcmp(host, "*") == 0 ? "0.0.0.0" : host, port,
                             &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);
    if (result != 0) {
        print_finding(VERDICT_FAILED, SUBJECT, "looking up '%s': %s", host, gai_strerror(result));
        return;
    }
    const struct addrinfo *chosen = all;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    examine_port(chosen->ai_family == AF_INET ? chosen : all, port);
    freeaddrinfo(all);
}

void examine_endpoint(const char *endpoint)
{
    if (strncmp(endpoint, IPC, strlen(IPC)) == 0)
        examine_ipc(endpoint);
    else if (is_accepted(endpoint))
        examine_tcp(endpoint);
}
