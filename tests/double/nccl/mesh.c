/* Meeting: every rank dials every rank, itself too, and sends on the sockets that it dialled. */
#include "nccl/comm.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* The name is abstract, so a killed rank leaves nothing behind. */
static struct sockaddr_un address_of(ncclComm_t comm, int rank)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%.80s-%d", comm->id.internal,
             rank);
    return address;
}

static void close_socket(int *socket)
{
    if (*socket >= 0)
        close(*socket);
    *socket = -1;
}

ncclResult_t dbl_mesh_listen(ncclComm_t comm)
{
    comm->stranger = -1;
    for (int rank = 0; rank < DBL_MAX_RANKS; rank++)
        comm->to[rank].socket = comm->from[rank].socket = -1;
    struct sockaddr_un address = address_of(comm, comm->self.rank);
    comm->listener = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    DBL_RULE(bind(comm->listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                 listen(comm->listener, DBL_MAX_RANKS) == 0,
             ncclSystemError, "rank %d of this id cannot listen: %m", comm->self.rank);
    return ncclSuccess;
}

static bool dial(ncclComm_t comm, int rank)
{
    int *dialled = &comm->to[rank].socket;
    if (*dialled >= 0)
        return true;
    struct sockaddr_un address = address_of(comm, rank);
    *dialled = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (connect(*dialled, (struct sockaddr *)&address, sizeof address) != 0 ||
        send(*dialled, &comm->self, sizeof comm->self, MSG_NOSIGNAL) < 0)
        close_socket(dialled);
    return *dialled >= 0;
}

static bool greet(ncclComm_t comm)
{
    dbl_hello hello;
    if (comm->stranger < 0)
        comm->stranger = accept4(comm->listener, NULL, NULL, SOCKET_FLAGS);
    if (comm->stranger < 0 || recv(comm->stranger, &hello, sizeof hello, 0) != sizeof hello)
        return false;
    comm->peers[hello.rank] = hello;
    comm->from[hello.rank].socket = comm->stranger;
    comm->stranger = -1;
    return true;
}

bool dbl_mesh_advance(ncclComm_t comm)
{
    bool dialled = true;
    for (int rank = 0; rank < comm->self.ranks; rank++)
        dialled &= dial(comm, rank);
    while (greet(comm))
        comm->greeted++;
    return dialled && comm->greeted >= comm->self.ranks;
}

ncclResult_t dbl_mesh_verdict(ncclComm_t comm)
{
    for (int rank = 0; rank < comm->self.ranks; rank++) {
        const dbl_hello *peer = &comm->peers[rank];
        DBL_RULE(peer->ranks == comm->self.ranks, ncclInvalidUsage,
                 "the ranks disagree about their number");
        if (peer->version != comm->self.version)
            return dbl_nccl_fail(ncclInvalidUsage, "Mismatched NCCL version detected");
        for (const dbl_hello *other = comm->peers; other < peer; other++)
            if (other->device == peer->device && strcmp(other->host, peer->host) == 0)
                return dbl_nccl_fail(ncclInvalidUsage, "Duplicate GPU detected");
    }
    return ncclSuccess;
}

void dbl_mesh_close(ncclComm_t comm)
{
    close_socket(&comm->listener);
    close_socket(&comm->stranger);
    for (int rank = 0; rank < DBL_MAX_RANKS; rank++) {
        close_socket(&comm->to[rank].socket);
        close_socket(&comm->from[rank].socket);
    }
}
