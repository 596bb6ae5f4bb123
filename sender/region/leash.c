#include "region/leash.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define RECALL_SECONDS 10
#define POLL_MILLISECONDS 100

static bool is_open(const rf_leash *leash)
{
    return leash->process == getpid(); /* a forked child has closed the sockets */
}

int rf_leash_lend(rf_leash *leash)
{
    int ends[2];
    if (!is_open(leash) && rf_private_pair_locked(ends))
        *leash = (rf_leash){getpid(), ends[0], ends[1]};
    return is_open(leash) ? fcntl(leash->shared_end, F_DUPFD_CLOEXEC, 0) : -1;
}

refit_status rf_leash_recall(rf_leash *leash, refit_error *error)
{
    if (!is_open(leash))
        return REFIT_OK;
    shutdown(leash->own_end, SHUT_WR);
    rf_private_close(&leash->shared_end);
    struct pollfd hang_up = {.fd = leash->own_end, .events = POLLRDHUP};
    for (double start = rf_now(); poll(&hang_up, 1, POLL_MILLISECONDS) <= 0;)
        if (rf_now() - start > RECALL_SECONDS)
            return rf_fail(error, REFIT_TIMEOUT,
                           "a receiver has not let go of the region in %d s; is it stopped?",
                           RECALL_SECONDS);
    rf_leash_cut(leash);
    return REFIT_OK;
}

void rf_leash_cut(rf_leash *leash)
{
    if (is_open(leash)) {
        rf_private_close(&leash->own_end);
        rf_private_close(&leash->shared_end);
    }
    *leash = (rf_leash){0};
}
