#include "link/local.h"

#include "base/error.h"
#include "base/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

rf_local_address rf_local_abstract(uint64_t id)
{
    rf_local_address address = {{.sun_family = AF_UNIX}, RF_LIFELINES};
    rf_append(address.name.sun_path + 1, sizeof address.name.sun_path - 1, "librefit-%" PRIx64, id);
    return address;
}

static int socket_for(const rf_local_address *address)
{
    return rf_private_socket(AF_UNIX, address->role == RF_LIFELINES ? SOCK_SEQPACKET : SOCK_STREAM);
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

int rf_local_dial(const rf_local_address *address)
{
    int fd = socket_for(address);
    if (fd >= 0 && connect(fd, (const struct sockaddr *)&address->name, sizeof address->name) != 0)
        rf_private_close(&fd);
    return keep_if_same_user(fd);
}

int rf_local_accept(int listener)
{
    return keep_if_same_user(rf_private_accept(listener));
}

static refit_status reclaim(const rf_local_address *address, refit_error *error)
{
    const char *path = address->name.sun_path;
    struct stat file;
    if (lstat(path, &file) != 0)
        return REFIT_OK;
    if (!S_ISSOCK(file.st_mode))
        return rf_fail(error, REFIT_INVALID,
                       "%s exists and is not a socket; choose another endpoint", path);

    int probe = rf_local_dial(address);
    if (probe >= 0 || errno == EAGAIN || errno == EPROTOTYPE) {
        rf_private_close(&probe);
        return rf_fail(error, REFIT_INVALID,
                       "%s is in use, perhaps by another sender of that rank; close that first, or "
                       "choose another endpoint",
                       path);
    }
    if (errno != ENOENT && (errno != ECONNREFUSED || unlink(path) != 0))
        return rf_fail_errno(error, "reclaiming the socket %s", path);
    return REFIT_OK;
}

static refit_status listen_at(rf_listener *listener, refit_error *error)
{
    const struct sockaddr_un *name = &listener->address.name;
    const char *path = name->sun_path;
    struct stat file = {0};
    listener->fd = socket_for(&listener->address);
    /* Linux gives the socket's mode to the file that bind makes, so it is never open to others. */
    if (listener->fd < 0 || fchmod(listener->fd, S_IRUSR | S_IWUSR) != 0 ||
        bind(listener->fd, (const struct sockaddr *)name, sizeof *name) != 0 ||
        listen(listener->fd, SOMAXCONN) != 0 || (path[0] && lstat(path, &file) != 0)) {
        rf_private_close(&listener->fd);
        return rf_fail_errno(error, "listening at %s", path[0] ? path : "a local socket");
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

refit_status rf_listener_open(rf_listener *listener, rf_local_address address, refit_error *error)
{
    *listener = (rf_listener){.fd = -1, .address = address};
    if (!address.name.sun_path[0])
        return listen_at(listener, error);
    const char *folder_path = dirname(address.name.sun_path);
    if (mkdir(folder_path, S_IRWXU) != 0 && errno != EEXIST)
        return rf_fail_errno(error, "making the endpoint's folder %s", folder_path);
    int folder = open(folder_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return rf_fail_errno(error, "opening the endpoint's folder %s", folder_path);

    lock_folder(folder);
    refit_status status = reclaim(&listener->address, error);
    if (status == REFIT_OK)
        status = listen_at(listener, error);
    flock(folder, LOCK_UN); /* closing would not unlock it if a child was forked meanwhile */
    close(folder);
    return status;
}

void rf_listener_unlink(const rf_listener *listener)
{
    struct stat file;
    if (listener->inode != 0 && lstat(listener->address.name.sun_path, &file) == 0 &&
        file.st_ino == listener->inode)
        unlink(listener->address.name.sun_path);
}
