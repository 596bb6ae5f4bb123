#include "link/endpoint.h"

#include "base/error.h"
#include "base/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCHEME "ipc://"
#define LONGEST_SUFFIX "+4095h"

refit_status rf_endpoint_parse(const char *text, rf_endpoint *out, refit_error *error)
{
    const char *path =
        text && strncmp(text, SCHEME, strlen(SCHEME)) == 0 ? text + strlen(SCHEME) : "";
    if (!path[0] || path[0] == '@' || path[strlen(path) - 1] == '/')
        return rf_fail(error, REFIT_INVALID,
                       "the endpoint '%s' is not \"ipc://\" and the path of a socket file, such as "
                       "ipc:///tmp/job7/refit",
                       text ? text : "");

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
    return REFIT_OK;
}

struct sockaddr_un rf_endpoint_address(const rf_endpoint *endpoint, int rank, rf_socket_role role)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    rf_append(address.sun_path, sizeof address.sun_path, "%s", endpoint->path);
    if (rank > 0 || role == RF_LIFELINES)
        rf_append(address.sun_path, sizeof address.sun_path, "+%d%s", rank,
                  role == RF_LIFELINES ? "h" : "");
    return address;
}

rf_url rf_endpoint_url(const rf_endpoint *endpoint, int rank)
{
    rf_url url = {SCHEME};
    rf_append(url.text, sizeof url.text, "%s",
              rf_endpoint_address(endpoint, rank, RF_MESSAGES).sun_path);
    return url;
}

static int socket_for(rf_socket_role role)
{
    return rf_private_socket(role == RF_LIFELINES ? SOCK_SEQPACKET : SOCK_STREAM);
}

static int keep_if_same_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (fd >= 0 &&
        (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())) {
        rf_private_close(&fd);
        errno = EACCES;
    }
    return fd;
}

int rf_endpoint_dial(const rf_endpoint *endpoint, int rank, rf_socket_role role)
{
    struct sockaddr_un address = rf_endpoint_address(endpoint, rank, role);
    int fd = socket_for(role);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
        rf_private_close(&fd);
    return keep_if_same_user(fd);
}

int rf_endpoint_accept(int listener)
{
    return keep_if_same_user(rf_private_accept(listener));
}

static refit_status reclaim(const rf_endpoint *endpoint, int rank, rf_socket_role role,
                            refit_error *error)
{
    struct sockaddr_un address = rf_endpoint_address(endpoint, rank, role);
    const char *path = address.sun_path;
    struct stat file;
    if (lstat(path, &file) != 0)
        return REFIT_OK;
    if (!S_ISSOCK(file.st_mode))
        return rf_fail(error, REFIT_INVALID,
                       "%s exists and is not a socket; choose another endpoint", path);

    int probe = rf_endpoint_dial(endpoint, rank, role);
    if (probe >= 0 || errno == EAGAIN || errno == EPROTOTYPE) {
        rf_private_close(&probe);
        return rf_fail(error, REFIT_INVALID,
                       "%s is in use, perhaps by another sender of rank %d; close that first, or "
                       "choose another endpoint",
                       path, rank);
    }
    if (errno != ENOENT && (errno != ECONNREFUSED || unlink(path) != 0))
        return rf_fail_errno(error, "reclaiming the socket %s", path);
    return REFIT_OK;
}

static refit_status listen_at(rf_listener *listener, rf_socket_role role, refit_error *error)
{
    const char *path = listener->address.sun_path;
    struct stat file;
    listener->fd = socket_for(role);
    /* Linux gives the socket's mode to the file that bind makes, so it is never open to others. */
    if (listener->fd < 0 || fchmod(listener->fd, S_IRUSR | S_IWUSR) != 0 ||
        bind(listener->fd, (struct sockaddr *)&listener->address, sizeof listener->address) != 0 ||
        listen(listener->fd, SOMAXCONN) != 0 || lstat(path, &file) != 0) {
        rf_private_close(&listener->fd);
        return rf_fail_errno(error, "listening at %s", path);
    }
    listener->inode = file.st_ino;
    return REFIT_OK;
}

/* Keeps two senders from reclaiming one file at once. Anyone may lock a shared folder such as
 * /tmp, so the wait is short, and then we go on without the lock. */
static void lock_folder(int folder)
{
    for (int tries = 0; tries < 500 && flock(folder, LOCK_EX | LOCK_NB) != 0; tries++) {
        if (errno != EWOULDBLOCK)
            return;
        usleep(1000);
    }
}

refit_status rf_listener_open(rf_listener *listener, const rf_endpoint *endpoint, int rank,
                              rf_socket_role role, refit_error *error)
{
    *listener = (rf_listener){.fd = -1, .address = rf_endpoint_address(endpoint, rank, role)};
    rf_endpoint scratch = *endpoint;
    const char *folder_path = dirname(scratch.path);
    if (mkdir(folder_path, S_IRWXU) != 0 && errno != EEXIST)
        return rf_fail_errno(error, "making the endpoint's folder %s", folder_path);
    int folder = open(folder_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return rf_fail_errno(error, "opening the endpoint's folder %s", folder_path);

    lock_folder(folder);
    refit_status status = reclaim(endpoint, rank, role, error);
    if (status == REFIT_OK)
        status = listen_at(listener, role, error);
    flock(folder, LOCK_UN); /* closing would not unlock it if a child was forked meanwhile */
    close(folder);
    return status;
}

void rf_listener_unlink(const rf_listener *listener)
{
    struct stat file;
    if (listener->inode != 0 && lstat(listener->address.sun_path, &file) == 0 &&
        file.st_ino == listener->inode)
        unlink(listener->address.sun_path);
}
