#include "link/lifeline.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef union handle_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} handle_space;

bool rf_lifeline_send(int lifeline, rf_packet packet, int handle)
{
    handle_space control = {0};
    struct iovec body = {&packet, sizeof packet};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
    if (handle >= 0) {
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
        control.header.cmsg_len = CMSG_LEN(sizeof handle);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &handle, sizeof handle);
    }
    return sendmsg(lifeline, &message, MSG_NOSIGNAL) == (ssize_t)sizeof packet;
}

rf_lifeline_event rf_lifeline_receive(int lifeline, rf_packet *packet, int *handle)
{
    handle_space control = {0};
    struct iovec body = {packet, sizeof *packet};
    /* Without the padding there is room for one descriptor only; the kernel closes any others. */
    struct msghdr message = {.msg_iov = &body,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof *handle)};
    ssize_t size = recvmsg(lifeline, &message, MSG_CMSG_CLOEXEC);
    /* A reset is reported before the packets that are still queued, so ask again. */
    if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET))
        return RF_LIFELINE_QUIET;

    *handle = -1;
    if (size >= 0 && CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(handle, CMSG_DATA(&control.header), sizeof *handle);
    if (size == (ssize_t)sizeof *packet && !(message.msg_flags & MSG_TRUNC))
        return RF_LIFELINE_PACKET;
    if (*handle >= 0)
        close(*handle);
    return RF_LIFELINE_HUNG_UP;
}
