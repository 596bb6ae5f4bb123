#include "base/fork.h"

#include "base/array.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
static _Atomic uint64_t fork_count;
static RF_ARRAY(int) private_fds;

static void before_fork(void)
{
    pthread_mutex_lock(&process_lock);
    fork_count++;
}

static void in_child(void)
{
    RF_EACH (fd, &private_fds)
        close(*fd);
    private_fds.count = 0;
    rf_process_unlock();
}

static void install_handlers(void)
{
    pthread_atfork(before_fork, rf_process_unlock, in_child);
}

void rf_process_lock(void)
{
    pthread_once(&handlers_once, install_handlers);
    pthread_mutex_lock(&process_lock);
}

void rf_process_unlock(void)
{
    pthread_mutex_unlock(&process_lock);
}

uint64_t rf_fork_count(void)
{
    pthread_once(&handlers_once, install_handlers);
    return fork_count;
}

/* Registers a descriptor that was made under the lock, so that no fork can come between. */
static int track_and_unlock(int fd)
{
    if (fd >= 0 && !RF_APPEND(&private_fds, fd)) {
        close(fd);
        fd = -1;
        errno = ENOMEM;
    }
    rf_process_unlock();
    return fd;
}

int rf_private_socket(int family, int type)
{
    rf_process_lock();
    return track_and_unlock(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int rf_private_accept(int listener)
{
    rf_process_lock();
    return track_and_unlock(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

int rf_private_adopt(int fd)
{
    rf_process_lock();
    return track_and_unlock(fd);
}

static void untrack(int fd)
{
    for (size_t i = private_fds.count; i-- > 0;)
        if (private_fds.items[i] == fd)
            RF_REMOVE(&private_fds, i);
    if (private_fds.count == 0) { /* so that an unloaded plugin leaves nothing behind */
        free(private_fds.items);
        private_fds.items = NULL;
        private_fds.capacity = 0;
    }
}

bool rf_private_pair_locked(int ends[2])
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    if (RF_APPEND(&private_fds, ends[0]) && RF_APPEND(&private_fds, ends[1]))
        return true;
    untrack(ends[0]);
    close(ends[0]);
    close(ends[1]);
    return false;
}

void rf_private_release(int fd)
{
    rf_process_lock();
    untrack(fd);
    rf_process_unlock();
}

void rf_private_close(int *fd)
{
    if (*fd < 0)
        return;
    int cause = errno;
    rf_process_lock();
    untrack(*fd);
    close(*fd);
    rf_process_unlock();
    *fd = -1;
    errno = cause;
}
