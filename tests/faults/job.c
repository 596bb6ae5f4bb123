#include "job.h"

#include <arpa/inet.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void require(bool condition, const char *what)
{
    if (condition)
        return;
    perror(what);
    _exit(2);
}

int find_word(const char *const *words, int count, const char *word)
{
    while (count-- > 0)
        if (strcmp(words[count], word) == 0)
            break;
    return count;
}

bool job_parse(job *out, const char *name)
{
    static const char *const shape_names[] = {"1to1", "2to2+1", "2to32"};
    static const int shapes[][3] = {{1, 1, 1}, {2, 3, 2}, {2, 32, 4}};
    static const char *const routes[] = {"direct", "bucket", "network", "nearby"};
    static const char *const payloads[] = {"pieces", "verified", "stream", "delivery"};
    char words[3][16];
    if (sscanf(name, "%15[^.].%15[^.].%15[a-z]", words[0], words[1], words[2]) != 3)
        return false;
    int shape = find_word(shape_names, COUNT_OF(shape_names), words[0]);
    int way = find_word(routes, COUNT_OF(routes), words[1]);
    int cargo = find_word(payloads, COUNT_OF(payloads), words[2]);
    if (shape < 0 || way < 0 || cargo < 0)
        return false;
    *out = (job){.senders = shapes[shape][0],
                 .receivers = shapes[shape][1],
                 .engine_size = shapes[shape][2],
                 .route = (route)way,
                 .payload = (payload)cargo,
                 .side = 32,
                 .timeout = 40,
                 .port_holder = -1};
    return true;
}

/* A socket that is bound but does not listen keeps the port from everyone but our sender. */
static void hold_port(job *work)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    int holder = work->port_holder = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(holder, any, sizeof address) == 0 &&
                setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                getsockname(holder, any, &(socklen_t){sizeof address}) == 0,
            "finding a port");
    snprintf(work->endpoint, sizeof work->endpoint, "tcp://127.0.0.1:%d", ntohs(address.sin_port));
}

void job_place(job *work)
{
    uint8_t secret[32];
    require(getentropy(secret, sizeof secret) == 0, "making a key");
    for (size_t index = 0; index < sizeof secret; index++)
        snprintf(work->key + 2 * index, 3, "%02x", secret[index]);
    setenv("REFIT_SHARED_MEMORY", work->route == NETWORK ? "0" : "1", 1);
    if (work->route >= NETWORK) {
        hold_port(work);
        return;
    }
    snprintf(work->folder, sizeof work->folder, "/tmp/refit-faults-XXXXXX");
    require(mkdtemp(work->folder), "making a folder");
    snprintf(work->endpoint, sizeof work->endpoint, "ipc://%s/refit", work->folder);
}

void job_clear(const job *work)
{
    if (work->port_holder >= 0) {
        close(work->port_holder);
        return;
    }
    char pattern[64];
    snprintf(pattern, sizeof pattern, "%s/refit*", work->folder);
    glob_t sockets = {0};
    glob(pattern, 0, NULL, &sockets);
    for (size_t index = 0; index < sockets.gl_pathc; index++)
        unlink(sockets.gl_pathv[index]);
    globfree(&sockets);
    rmdir(work->folder);
}

role job_role(const job *work, int index)
{
    if (index < work->senders)
        return (role){true, index, work->senders, -1};
    int receiver = index - work->senders, size = work->engine_size;
    int left = work->receivers - receiver / size * size;
    return (role){false, receiver % size, left < size ? left : size, receiver / size};
}

refit_route job_expected_route(const job *work)
{
    if (work->route == NETWORK)
        return REFIT_ROUTE_NETWORK;
    return work->route == BUCKET || work->payload == STREAM ? REFIT_ROUTE_BUCKET
                                                            : REFIT_ROUTE_DIRECT;
}
