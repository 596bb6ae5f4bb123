#include "stage.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define REGION_BYTES 4096
#define LARGEST_RING_BYTES (4 << 20)

static struct {
    void *ours[PEERS], *theirs[PEERS];
    int lifelines[PEERS];
    rf_listener listener;
    int region, leash;
    const uint8_t *rest, *end;
    int routed;
    bool remote, over;
} stage;

static void ignore(int number)
{
    (void)number;
}

/* A peer that holds the key may ask for rings of 2 GiB, which would only slow the search. */
static void limit_rings(void)
{
    signal(SIGXFSZ, ignore);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGEST_RING_BYTES, LARGEST_RING_BYTES});
}

void stage_build(void)
{
    void *context = zmq_ctx_new();
    for (int peer = 0; peer < PEERS; peer++) {
        const char *name = peer ? "inproc://1" : "inproc://0";
        stage.ours[peer] = rf_socket_create(context, ZMQ_PAIR);
        stage.theirs[peer] = rf_socket_create(context, ZMQ_PAIR);
        zmq_bind(stage.ours[peer], name);
        zmq_connect(stage.theirs[peer], name);
    }
    stage.leash = eventfd(0, 0);
    stage.region = memfd_create("region", MFD_ALLOW_SEALING);
    if (rf_listener_open(&stage.listener, rf_local_abstract((uint64_t)getpid()), NULL) !=
            REFIT_OK ||
        write(stage.region, (uint64_t[REGION_BYTES / 8]){TICKET}, REGION_BYTES) != REGION_BYTES ||
        fcntl(stage.region, F_ADD_SEALS, F_SEAL_SHRINK) != 0)
        abort();
    limit_rings();
}

void stage_open(const uint8_t *script, size_t size, int routed, bool remote)
{
    stage.rest = script;
    stage.end = script + size;
    stage.routed = routed;
    stage.remote = remote;
    stage.over = false;
}

static void drain(void *socket)
{
    while (zmq_recv(socket, NULL, 0, ZMQ_DONTWAIT) >= 0)
        continue;
}

void stage_close(void)
{
    for (int peer = 0; peer < PEERS; peer++) {
        drain(stage.ours[peer]);
        drain(stage.theirs[peer]);
        close(stage.lifelines[peer]);
    }
}

/* A link that is marked as accepted leaves its socket open for the next script. */
rf_link stage_link(int peer)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) != 0)
        abort();
    stage.lifelines[peer] = ends[0];
    return (rf_link){.socket = stage.theirs[peer < stage.routed ? 0 : peer],
                     .accepted = true,
                     .id = (uint64_t)peer + 1,
                     .remote = stage.remote,
                     .lifeline = ends[1],
                     .received = 1,
                     .granted_handle = -1};
}

rf_hub stage_hub(void)
{
    rf_hub hub = {.router = stage.theirs[0], .lifelines = stage.listener};
    for (int peer = 0; peer < stage.routed; peer++) {
        rf_link *link = malloc(sizeof *link);
        if (!link || !RF_APPEND(&hub.links, link))
            abort();
        *link = stage_link(peer);
    }
    return hub;
}

void stage_take_hub(rf_hub *hub)
{
    while (hub->links.count > 0)
        rf_hub_drop(hub, 0);
    free(hub->links.items);
    *hub = (rf_hub){0};
}

bool stage_is_over(void *context)
{
    (void)context;
    return stage.over;
}

static void speak(uint8_t cue, const uint8_t *fields, size_t size)
{
    int peer = cue & CUE_PEER;
    if (cue & CUE_PACKET) {
        rf_reader reader = {(const char *)fields, size, 0, false};
        rf_packet packet = {.kind = rf_get_u64(&reader)};
        packet.value = rf_get_u64(&reader);
        packet.count = rf_get_u64(&reader);
        rf_lifeline_send(stage.lifelines[peer], packet, -1);
        return;
    }
    void *socket = stage.ours[peer < stage.routed ? 0 : peer];
    if (peer < stage.routed)
        zmq_send(socket, &(uint64_t){(uint64_t)peer + 1}, sizeof(uint64_t), ZMQ_SNDMORE);
    zmq_send(socket, fields, size, 0);
}

static bool speak_next_line(void)
{
    size_t gap = strlen(SEPARATOR);
    if ((size_t)(stage.end - stage.rest) <= gap)
        return false;
    const uint8_t *fields = stage.rest + gap + 1;
    const uint8_t *next = memmem(fields, (size_t)(stage.end - fields), SEPARATOR, gap);
    stage.rest = next ? next : stage.end;
    speak(fields[-1], fields, (size_t)(stage.rest - fields));
    return true;
}

/* One file stands for every region, and starts with a lease that holds. */
static void grant_regions(int lifeline)
{
    int handle;
    for (rf_packet packet; rf_lifeline_receive(lifeline, &packet, &handle) == RF_LIFELINE_PACKET;) {
        if (handle >= 0)
            close(handle);
        if (packet.kind == RF_PACKET_WANT)
            rf_lifeline_send(lifeline, (rf_packet){RF_PACKET_GRANT, packet.value, packet.count},
                             packet.count == RF_LEASH ? stage.leash : stage.region);
    }
}

/* These two replace the C library's. */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *limit, const sigset_t *mask)
{
    (void)mask;
    for (int peer = 0; peer < PEERS; peer++)
        grant_regions(stage.lifelines[peer]);
    int ready = poll(fds, count, 0);
    if (ready > 0 || (limit->tv_sec == 0 && limit->tv_nsec == 0))
        return ready;
    if (speak_next_line())
        return poll(fds, count, 0);
    stage.over = true;
    errno = EINTR;
    return -1;
}

int getentropy(void *buffer, size_t size)
{
    memset(buffer, 0, size);
    return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
