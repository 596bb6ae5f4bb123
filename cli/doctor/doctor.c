#include "doctor.h"

#include "complain.h"
#include "endpoint.h"
#include "finding.h"
#include "gpus.h"
#include "trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define AMPLE_FILES 4096
#define HOST_REMEDY                                                                                \
    "processes need Unix sockets in a short TMPDIR, and memfd_create; check the sandbox's rules, " \
    "and the limits in `ulimit -a`"
#define TCP_REMEDY "it needs the loopback to be up, leave to listen, and a libzmq with CURVE"

const char doctor_usage[] =
    "usage: refit doctor [ENDPOINT]\n"
    "\n"
    "doctor tries a small refit by each route, and says which work on this machine, why the\n"
    "others do not, and whether ENDPOINT could be used. Its exit status is 0 if the host's\n"
    "direct and bucket routes work.\n";

static bool examine_host(void)
{
    bool direct = trial_run(
        (trial){"host: direct", REFIT_ROUTE_DIRECT, REFIT_HOST, REFIT_HOST, false, HOST_REMEDY});
    bool bucket = trial_run(
        (trial){"host: bucket", REFIT_ROUTE_BUCKET, REFIT_HOST, REFIT_HOST, false, HOST_REMEDY});
    trial_run((trial){"host: network over TCP", REFIT_ROUTE_NETWORK, REFIT_HOST, REFIT_HOST, false,
                      TCP_REMEDY});
    return direct && bucket;
}

static void examine_open_files(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    bool low = limit.rlim_cur < AMPLE_FILES;
    print_finding(low ? VERDICT_NOTE : VERDICT_OK, "open files", "the limit is %ju%s",
                  (uintmax_t)limit.rlim_cur,
                  low ? ", which is low: each peer and each region takes several" : "");
    if (low)
        print_remedy(limit.rlim_max > limit.rlim_cur
                         ? "run `ulimit -n hard` before starting the trainer and the engines"
                         : "raise the hard limit, as with Docker's --ulimit nofile=65536");
}

int doctor_command(int argc, char **argv)
{
    const char *endpoint = argc > 1 ? argv[1] : NULL;
    if (argc > 2 || (endpoint && endpoint[0] == '-')) {
        bool help = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
        fputs(doctor_usage, help ? stdout : stderr);
        return help ? EXIT_SUCCESS : EXIT_USAGE;
    }
    bool host_routes_work = examine_host();
    examine_gpus();
    examine_open_files();
    if (endpoint) /* last, since it runs the library in this process, which then should not fork */
        examine_endpoint(endpoint);
    return host_routes_work ? EXIT_SUCCESS : EXIT_FAILURE;
}
