/* The network route's limit: prints the seconds that bare ZeroMQ takes to stream BYTES over
 * loopback with CURVE encryption. Each end of each connection has an I/O thread to itself, and
 * nothing is packed or unpacked.
 *
 *     wire BYTES CONNECTIONS MESSAGE_BYTES */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zmq.h>

enum {
    MOST_CONNECTIONS = 64,
    KEY_BYTES = 41, /* in Z85, with its terminator */
    TIMEOUT_MS = 20000
};

typedef struct connection {
    void *out, *in;
    pthread_t writer, reader;
} connection;

static size_t bytes_each, message_bytes;
static char *payload;

static int must(int result)
{
    if (result < 0)
        errx(1, "%s", zmq_strerror(zmq_errno()));
    return result;
}

static void set_number(void *socket, int option, int value)
{
    must(zmq_setsockopt(socket, option, &value, sizeof value));
}

static void *open_socket(int type, char public_key[KEY_BYTES])
{
    char secret_key[KEY_BYTES];
    void *socket = zmq_socket(zmq_ctx_new(), type);
    must(socket ? zmq_curve_keypair(public_key, secret_key) : -1);
    must(zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, public_key, KEY_BYTES));
    must(zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secret_key, KEY_BYTES));
    set_number(socket, ZMQ_SNDTIMEO, TIMEOUT_MS);
    set_number(socket, ZMQ_RCVTIMEO, TIMEOUT_MS);
    return socket;
}

static size_t receive(void *socket)
{
    zmq_msg_t message;
    zmq_msg_init(&message);
    size_t bytes = (size_t)must(zmq_msg_recv(&message, socket, 0));
    zmq_msg_close(&message);
    return bytes;
}

/* Returns once the handshake is over. */
static connection open_connection(void)
{
    char server_key[KEY_BYTES], client_key[KEY_BYTES], endpoint[64];
    connection ends = {.out = open_socket(ZMQ_PUSH, server_key),
                       .in = open_socket(ZMQ_PULL, client_key)};
    set_number(ends.out, ZMQ_CURVE_SERVER, 1);
    must(zmq_bind(ends.out, "tcp://127.0.0.1:*"));
    must(zmq_getsockopt(ends.out, ZMQ_LAST_ENDPOINT, endpoint, &(size_t){sizeof endpoint}));
    must(zmq_setsockopt(ends.in, ZMQ_CURVE_SERVERKEY, server_key, KEY_BYTES));
    must(zmq_connect(ends.in, endpoint));
    must(zmq_send_const(ends.out, payload, message_bytes, 0));
    receive(ends.in);
    return ends;
}

static void *write_all(void *socket)
{
    for (size_t left = bytes_each; left > 0;) {
        size_t bytes = left < message_bytes ? left : message_bytes;
        left -= (size_t)must(zmq_send_const(socket, payload, bytes, 0));
    }
    return NULL;
}

static void *read_all(void *socket)
{
    for (size_t left = bytes_each; left > 0;)
        left -= receive(socket);
    return NULL;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double stream(connection *all, size_t count)
{
    double start = now();
    for (connection *each = all; each < all + count; each++)
        if (pthread_create(&each->reader, NULL, read_all, each->in) ||
            pthread_create(&each->writer, NULL, write_all, each->out))
            errx(1, "a thread could not be started");
    for (connection *each = all; each < all + count; each++) {
        pthread_join(each->writer, NULL);
        pthread_join(each->reader, NULL);
    }
    return now() - start;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: wire BYTES CONNECTIONS MESSAGE_BYTES");
    size_t count = strtoul(argv[2], NULL, 10);
    message_bytes = strtoul(argv[3], NULL, 10);
    if (count < 1 || count > MOST_CONNECTIONS || message_bytes < 1)
        errx(2, "there may be 1 to %d connections, and no empty messages", MOST_CONNECTIONS);
    bytes_each = strtoul(argv[1], NULL, 10) / count;
    payload = malloc(message_bytes);
    if (!payload)
        err(1, "allocating a message");
    memset(payload, 0xa5, message_bytes);

    connection all[MOST_CONNECTIONS];
    for (size_t index = 0; index < count; index++)
        all[index] = open_connection();
    printf("%.9f\n", stream(all, count));
    return 0;
}
