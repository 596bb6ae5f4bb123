/* What the library's static archives call when they are linked with --wrap. Shared libraries, such
 * as libzmq, still call the real functions. meson.build lists the same names. */
#include "copy/pool.h"
#include "fault.h"
#include "wire/protocol.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <zmq.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
#define WRAPPER(type, name, parameters)                                                            \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters

#define FAILING(what, cause, type, failure, name, parameters, arguments)                           \
    WRAPPER(type, name, parameters)                                                                \
    {                                                                                              \
        return fails(what, #name, cause) ? failure : __real_##name arguments;                      \
    }
#define ALLOCATOR(...) FAILING(ALLOCATION, ENOMEM, void *, NULL, __VA_ARGS__)
#define CALL(cause, ...) FAILING(SYSTEM_CALL, cause, int, -1, __VA_ARGS__)

static bool fails(event what, const char *call, int cause)
{
    bool failing = fault_meet(what, call);
    if (failing)
        errno = cause;
    return failing;
}

// clang-format off
ALLOCATOR(malloc, (size_t a), (a))
ALLOCATOR(calloc, (size_t a, size_t b), (a, b))
ALLOCATOR(realloc, (void *a, size_t b), (a, b))
ALLOCATOR(reallocarray, (void *a, size_t b, size_t c), (a, b, c))
ALLOCATOR(msgpack_zone_new, (size_t a), (a))
ALLOCATOR(msgpack_zone_malloc_expand, (void *a, size_t b), (a, b))
FAILING(ALLOCATION, ENOMEM, int, -1, zmq_msg_init_size, (zmq_msg_t *a, size_t b), (a, b))

CALL(EMFILE, accept4, (int a, void *b, void *c, int d), (a, b, c, d))
CALL(ENOMEM, bind, (int a, const void *b, socklen_t c), (a, b, c))
CALL(ENOBUFS, connect, (int a, const void *b, socklen_t c), (a, b, c))
CALL(EMFILE, eventfd, (unsigned a, int b), (a, b))
CALL(ENOSPC, fallocate64, (int a, int b, off_t c, off_t d), (a, b, c, d))
CALL(EIO, fchmod, (int a, mode_t b), (a, b))
CALL(EMFILE, fcntl64, (int a, int b, long c), (a, b, c))
CALL(ENOLCK, flock, (int a, int b), (a, b))
CALL(ENOMEM, fstat64, (int a, void *b), (a, b))
CALL(ENOSPC, ftruncate64, (int a, off_t b), (a, b))
CALL(ENOSYS, getentropy, (void *a, size_t b), (a, b))
CALL(ENOBUFS, getsockname, (int a, void *b, void *c), (a, b, c))
CALL(ENOBUFS, getsockopt, (int a, int b, int c, void *d, void *e), (a, b, c, d, e))
CALL(ENOMEM, listen, (int a, int b), (a, b))
CALL(ENOMEM, lstat64, (const char *a, void *b), (a, b))
CALL(ENOMEM, madvise, (void *a, size_t b, int c), (a, b, c))
CALL(EMFILE, memfd_create, (const char *a, unsigned b), (a, b))
CALL(ENOSPC, mkdir, (const char *a, mode_t b), (a, b))
CALL(EMFILE, open64, (const char *a, int b, mode_t c), (a, b, c))
CALL(ENOMEM, poll, (struct pollfd *a, nfds_t b, int c), (a, b, c))
CALL(EINVAL, sched_getaffinity, (pid_t a, size_t b, void *c), (a, b, c))
CALL(ENOBUFS, setsockopt, (int a, int b, int c, const void *d, socklen_t e), (a, b, c, d, e))
CALL(EMFILE, socket, (int a, int b, int c), (a, b, c))
CALL(EMFILE, socketpair, (int a, int b, int c, int *d), (a, b, c, d))
CALL(ENOMEM, zmq_bind, (void *a, const char *b), (a, b))
CALL(ENOMEM, zmq_connect, (void *a, const char *b), (a, b))
CALL(EMFILE, zmq_socket_monitor, (void *a, const char *b, int c), (a, b, c))
FAILING(SYSTEM_CALL, EMFILE, void *, NULL, zmq_ctx_new, (void), ())
FAILING(SYSTEM_CALL, EMFILE, void *, NULL, zmq_socket, (void *a, int b), (a, b))
FAILING(SYSTEM_CALL, ENOMEM, int, EAI_MEMORY, getaddrinfo,
        (const char *a, const char *b, const void *c, void *d), (a, b, c, d))
FAILING(SYSTEM_CALL, ENOMEM, void *, MAP_FAILED, mmap64,
        (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f))
FAILING(SYSTEM_CALL, EPERM, ssize_t, -1, process_vm_readv,
        (pid_t a, const void *b, size_t c, const void *d, size_t e, size_t f), (a, b, c, d, e, f))
FAILING(SYSTEM_CALL, EAGAIN, int, EAGAIN, pthread_create,
        (pthread_t *a, const void *b, void *(*c)(void *), void *d), (a, b, c, d))
// clang-format on

static void take_step(const char *call, int message_type)
{
    int cause = errno;
    fault_note_step(message_type == RF_MSG_PULSE, message_type == RF_MSG_OFFER);
    fault_meet(STEP, call);
    errno = cause;
}

static ssize_t after_taking(const char *call, ssize_t size)
{
    if (size > 0)
        take_step(call, 0);
    return size;
}

WRAPPER(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags))
{
    take_step("sendmsg", 0);
    return fails(SYSTEM_CALL, "sendmsg", ENOBUFS) ? -1 : __real_sendmsg(fd, message, flags);
}

WRAPPER(ssize_t, send, (int fd, const void *data, size_t size, int flags))
{
    take_step("send", 0);
    return fails(SYSTEM_CALL, "send", ENOBUFS) ? -1 : __real_send(fd, data, size, flags);
}

WRAPPER(ssize_t, recvmsg, (int fd, struct msghdr *message, int flags))
{
    return fails(SYSTEM_CALL, "recvmsg", ENOMEM)
               ? -1
               : after_taking("recvmsg", __real_recvmsg(fd, message, flags));
}

WRAPPER(ssize_t, recv, (int fd, void *data, size_t size, int flags))
{
    return fails(SYSTEM_CALL, "recv", ENOMEM)
               ? -1
               : after_taking("recv", __real_recv(fd, data, size, flags));
}

static int type_of(zmq_msg_t *frame)
{
    return zmq_msg_size(frame) > 0 ? *(const unsigned char *)zmq_msg_data(frame) : 0;
}

static void pass_message(const char *verb, int type)
{
    char call[32];
    snprintf(call, sizeof call, "%s message %d", verb, type);
    take_step(call, type);
}

WRAPPER(int, zmq_msg_send, (zmq_msg_t * frame, void *socket, int flags))
{
    pass_message("sending", type_of(frame));
    return __real_zmq_msg_send(frame, socket, flags);
}

WRAPPER(int, zmq_msg_recv, (zmq_msg_t * frame, void *socket, int flags))
{
    int size = __real_zmq_msg_recv(frame, socket, flags);
    if (size > 0)
        pass_message("taking", type_of(frame));
    return size;
}

/* The one step between a receiver's two looks at a lease. */
WRAPPER(void, rf_pool_run,
        (rf_pool * pool, int threads, size_t count, rf_task *task, void *context))
{
    take_step("copying", 0);
    __real_rf_pool_run(pool, threads, count, task, context);
}

/* After a signal, the library asks its `interrupted` hook at once. */
WRAPPER(int, ppoll, (struct pollfd * fds, nfds_t count, const struct timespec *limit, void *mask))
{
    if (fault_is_aborting()) {
        errno = EINTR;
        return -1;
    }
    return fails(SYSTEM_CALL, "ppoll", ENOMEM) ? -1 : __real_ppoll(fds, count, limit, mask);
}

WRAPPER(int, clock_gettime, (clockid_t clock, struct timespec *now))
{
    int result = __real_clock_gettime(clock, now);
    if (clock == CLOCK_MONOTONIC)
        now->tv_sec += fault_skipped_seconds();
    return result;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
