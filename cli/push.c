#include "push.h"

#include "checkpoint.h"
#include "complain.h"
#include "progress.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <refit/sender.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT 60
/* Running servers look for a sender every 50 ms. */
#define ROLL_CALL_MICROSECONDS 250000

const char push_usage[] =
    "usage: refit push|plan [OPTIONS] CHECKPOINT ENDPOINT\n"
    "\n"
    "push sends a safetensors file, or a Hugging Face folder, to the servers at ENDPOINT\n"
    "(such as ipc:///tmp/job7/refit, or tcp://THIS-HOST:29600 with the key in REFIT_KEY).\n"
    "plan moves nothing: it shows the bytes by route and by rank, and any mismatches.\n"
    "\n"
    "  --receivers N   wait for N receiver ranks (default: those that are running, or the first)\n"
    "  --version N     the version that the servers will report (default: 1)\n"
    "  --skip PATTERN  leave out the names that match a shell pattern; may be repeated\n"
    "  --timeout S     give up after S seconds without progress (default: 60)\n";

typedef struct request {
    const char *checkpoint_path;
    int64_t version;
    bool help, only_plans;
    refit_sender_config config;
    const char *skip[REFIT_MAX_SKIP_PATTERNS];
} request;

static volatile sig_atomic_t caught_signal;

static void note_signal(int number)
{
    caught_signal = number;
}

static bool was_interrupted(void *context)
{
    (void)context;
    return caught_signal != 0;
}

static bool parse_whole(const char *option, int64_t least, int64_t most, int64_t *out)
{
    char *end;
    errno = 0;
    *out = strtoll(optarg, &end, 10);
    if (errno != 0 || end == optarg || *end || *out < least || *out > most)
        return complain("--%s takes a whole number from %" PRId64 ", not '%s'", option, least,
                        optarg);
    return true;
}

static bool parse_option(request *wanted, int option)
{
    refit_options *options = &wanted->config.options;
    int64_t receivers;
    char *end;
    switch (option) {
    case 'r':
        if (!parse_whole("receivers", 1, INT32_MAX, &receivers))
            return false;
        wanted->config.receivers = (int32_t)receivers;
        return true;
    case 'v':
        return parse_whole("version", 0, INT64_MAX, &wanted->version);
    case 's':
        if (options->skip_count == REFIT_MAX_SKIP_PATTERNS)
            return complain("more than %d skip patterns", REFIT_MAX_SKIP_PATTERNS);
        wanted->skip[options->skip_count++] = optarg;
        return true;
    case 't':
        options->timeout = strtod(optarg, &end);
        return (!*end && options->timeout > 0) ||
               complain("--timeout takes a positive number of seconds, not '%s'", optarg);
    case 'h':
        return wanted->help = true;
    default:
        return false; /* getopt has said why */
    }
}

static bool parse(request *wanted, int argc, char **argv)
{
    static const struct option options[] = {
        {"receivers", required_argument, NULL, 'r'},
        {"version", required_argument, NULL, 'v'},
        {"skip", required_argument, NULL, 's'},
        {"timeout", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;)
        if (!parse_option(wanted, option))
            return false;
    if (wanted->help)
        return true;
    if (argc - optind != 2)
        return complain("%s takes a checkpoint and an endpoint", argv[0]);
    wanted->checkpoint_path = argv[optind];
    wanted->config.options.endpoint = argv[optind + 1];
    return true;
}

static void print_report(const refit_report *report)
{
    printf("version %" PRId64 " is on %d receiver%s: %.3f GB in %.3f s (%.1f GB/s)\n",
           report->version, report->receivers, report->receivers == 1 ? "" : "s",
           (double)report->bytes / 1e9, report->seconds,
           (double)report->bytes / 1e9 / report->seconds);
}

static refit_status push(refit_sender *sender, int64_t version, bool on_terminal,
                         refit_error *error)
{
    const refit_report *report;
    refit_status status = refit_sender_push(sender, version, &report, error);
    if (on_terminal)
        progress_clear();
    if (status == REFIT_OK)
        print_report(report);
    return status;
}

static refit_status show_plan(refit_sender *sender, refit_error *error)
{
    const refit_plan *plan = NULL;
    refit_status status = refit_sender_plan(sender, &plan, error);
    char *table = plan ? refit_plan_format(plan) : NULL;
    if (table)
        fputs(table, stdout);
    fflush(stdout);
    free(table);
    return status;
}

static bool send_checkpoint(request *wanted, const checkpoint *model)
{
    bool on_terminal = isatty(STDERR_FILENO) && !wanted->only_plans;
    refit_options *options = &wanted->config.options;
    options->pieces = (refit_pieces){model->pieces, model->piece_count};
    options->hooks = (refit_hooks){.interrupted = was_interrupted,
                                   .progress = on_terminal ? progress_draw : NULL};
    refit_error error;
    refit_sender *sender;
    if (refit_sender_open(&wanted->config, &sender, &error) != REFIT_OK)
        return complain("%s", error.message);

    if (on_terminal)
        progress_start();
    if (wanted->config.receivers == 0)
        usleep(ROLL_CALL_MICROSECONDS);
    refit_status status = wanted->only_plans ? show_plan(sender, &error)
                                             : push(sender, wanted->version, on_terminal, &error);
    refit_sender_close(sender);
    return status == REFIT_OK || complain("%s", error.message);
}

int push_command(int argc, char **argv)
{
    request wanted = {.version = REFIT_NEXT_VERSION, .only_plans = strcmp(argv[0], "plan") == 0};
    wanted.config = (refit_sender_config){
        .size = sizeof wanted.config, .options = {.skip = wanted.skip, .timeout = DEFAULT_TIMEOUT}};
    bool parsed = parse(&wanted, argc, argv);
    if (!parsed || wanted.help) {
        fputs(push_usage, parsed ? stdout : stderr);
        return parsed ? EXIT_SUCCESS : EXIT_USAGE;
    }

    /* Stopping in good order tells the servers why, and removes the socket files. */
    struct sigaction stop = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);

    checkpoint model = {0};
    bool sent = checkpoint_open(&model, wanted.checkpoint_path) && send_checkpoint(&wanted, &model);
    checkpoint_close(&model);
    if (!sent && caught_signal)
        raise(caught_signal);
    return sent ? EXIT_SUCCESS : EXIT_FAILURE;
}
