#include "link/key.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#define SPACES " \t\r\n"
#define KEY_DIGITS ((size_t)2 * RF_KEY_BYTES)
#define Z85_KEY_SIZE 41
#define DOMAIN "librefit"

/* The frames of a request in ZeroMQ's authentication protocol, RFC 27. */
enum {
    ZAP_REQUEST_ID = 1,
    ZAP_CLIENT_KEY = 6
};

refit_status rf_key_parse(const char *text, rf_key *out, refit_error *error)
{
    text = text ? text : getenv("REFIT_KEY");
    text = text ? text + strspn(text, SPACES) : "";
    if (!text[0])
        return rf_fail(error, REFIT_INVALID,
                       "a tcp:// endpoint needs a key: make one with `refit keygen`, and give it "
                       "to every rank as `key` or in REFIT_KEY");
    size_t digits = strspn(text, "0123456789abcdefABCDEF");
    if (digits != KEY_DIGITS || text[digits + strspn(text + digits, SPACES)])
        return rf_fail(error, REFIT_INVALID,
                       "the key must be %zu hexadecimal digits, as `refit keygen` prints them",
                       KEY_DIGITS);
    for (size_t index = 0; index < RF_KEY_BYTES; index++)
        out->secret[index] =
            (uint8_t)strtoul((char[]){text[2 * index], text[2 * index + 1], '\0'}, NULL, 16);

    char secret[Z85_KEY_SIZE], public[Z85_KEY_SIZE];
    zmq_z85_encode(secret, out->secret, RF_KEY_BYTES);
    if (zmq_curve_public(public, secret) != 0)
        return rf_fail_errno(error, "a tcp:// endpoint needs a libzmq that was built with CURVE");
    zmq_z85_decode(out->public, public);
    return REFIT_OK;
}

static bool set_key(void *socket, int option, const uint8_t *key)
{
    return zmq_setsockopt(socket, option, key, RF_KEY_BYTES) == 0;
}

bool rf_key_secure_server(const rf_key *key, void *socket)
{
    return zmq_setsockopt(socket, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int)) == 0 &&
           zmq_setsockopt(socket, ZMQ_ZAP_DOMAIN, DOMAIN, strlen(DOMAIN)) == 0 &&
           set_key(socket, ZMQ_CURVE_SECRETKEY, key->secret);
}

bool rf_key_secure_client(const rf_key *key, void *socket)
{
    return set_key(socket, ZMQ_CURVE_SERVERKEY, key->public) &&
           set_key(socket, ZMQ_CURVE_PUBLICKEY, key->public) &&
           set_key(socket, ZMQ_CURVE_SECRETKEY, key->secret);
}

void *rf_key_open_guard(void *context)
{
    void *guard = zmq_socket(context, ZMQ_REP);
    if (guard && zmq_setsockopt(guard, ZMQ_LINGER, &(int){0}, sizeof(int)) == 0 &&
        zmq_bind(guard, "inproc://zeromq.zap.01") == 0)
        return guard;
    if (guard)
        zmq_close(guard);
    return NULL;
}

/* False if no request is waiting. */
static bool judge_client(const rf_key *key, void *guard)
{
    char request_id[RF_KEY_BYTES + 1] = "";
    bool admitted = false;
    for (int index = 0, more = 1; more; index++) {
        char frame[sizeof request_id] = "";
        int size = zmq_recv(guard, frame, RF_KEY_BYTES, ZMQ_DONTWAIT);
        if (size < 0)
            return false;
        if (index == ZAP_REQUEST_ID)
            memcpy(request_id, frame, sizeof frame);
        if (index == ZAP_CLIENT_KEY)
            admitted = size == RF_KEY_BYTES && memcmp(frame, key->public, RF_KEY_BYTES) == 0;
        zmq_getsockopt(guard, ZMQ_RCVMORE, &more, &(size_t){sizeof more});
    }
    const char *reply[] = {"1.0", request_id, admitted ? "200" : "400", "", "", "", NULL};
    for (const char **frame = reply; *frame; frame++)
        zmq_send(guard, *frame, strlen(*frame), frame[1] ? ZMQ_SNDMORE : 0);
    return true;
}

void rf_key_serve_guard(const rf_key *key, void *guard)
{
    while (judge_client(key, guard))
        continue;
}
