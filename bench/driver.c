/* One side of a refit from C, through the public headers alone. It holds COUNT matrices in bf16.
 *
 *     driver send direct|bucket ENDPOINT COUNT ROWS COLUMNS
 *     driver receive PLUGIN ENDPOINT COUNT ROWS COLUMNS
 *
 * It reads the calls that a rank in ranks.py takes, one to a line, and answers each with a line of
 * JSON: [failure, result]. */
#include <dlfcn.h>
#include <inttypes.h>
#include <refit/plugin.h>
#include <refit/sender.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    NAME_BYTES = 48,
    PAGE_BYTES = 4096,
    TIMEOUT = 20
};

static struct {
    uint16_t *weights;
    size_t elements;
    uint32_t version;
    refit_region *region; /* on a sender by the direct route */
    refit_sender *sender;
    const refit_plugin *plugin;
    refit_receiver *receiver;
} side;

static refit_error error;

static _Noreturn void fail(const char *text)
{
    fputs("[\"", stdout);
    for (; *text; text++)
        putchar((unsigned char)*text < ' ' || strchr("\"\\", *text) ? ' ' : *text);
    puts("\", null]");
    exit(EXIT_FAILURE);
}

static void must(refit_status status)
{
    if (status != REFIT_OK)
        fail(error.message);
}

static void *present(void *memory)
{
    if (!memory)
        fail("out of memory");
    return memory;
}

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Every element differs from the last version's. */
static uint16_t value_at(size_t index, uint32_t version)
{
    return (uint16_t)(((uint32_t)index * 2654435761U >> 16) + version);
}

static void write_version(uint32_t version)
{
    for (size_t index = 0; index < side.elements; index++)
        side.weights[index] = value_at(index, version);
}

static void check(void)
{
    uint16_t difference = 0;
    for (size_t index = 0; index < side.elements; index++)
        difference |= side.weights[index] ^ value_at(index, side.version);
    if (difference)
        fail("a tensor does not hold the version that was pushed");
}

static void hold(size_t elements, bool in_region)
{
    size_t bytes = (elements * sizeof *side.weights / PAGE_BYTES + 1) * PAGE_BYTES;
    if (in_region)
        must(refit_region_create(REFIT_HOST, bytes, &side.region, &error));
    side.weights =
        in_region ? refit_region_data(side.region) : present(aligned_alloc(PAGE_BYTES, bytes));
    side.elements = elements;
    write_version(0);
}

static void open_sender(refit_options options)
{
    refit_sender_config config = {.size = sizeof config, .options = options};
    must(refit_sender_open(&config, &side.sender, &error));
}

static void open_receiver(refit_options options, const char *plugin_path)
{
    void *library = dlopen(plugin_path, RTLD_NOW);
    refit_plugin_entry *entry =
        library ? (refit_plugin_entry *)dlsym(library, REFIT_PLUGIN_SYMBOL) : NULL;
    side.plugin = entry ? entry(REFIT_PLUGIN_VERSION) : NULL;
    if (!side.plugin)
        fail("the plugin could not be loaded");
    refit_receiver_config config = {.size = sizeof config, .options = options};
    must(side.plugin->open(&config, &side.receiver, &error));
}

/* A NULL `plugin_path` opens a sender. */
static void open_side(const char *plugin_path, const char *endpoint, size_t count,
                      const int64_t shape[2])
{
    refit_piece *pieces = present(calloc(count, sizeof *pieces));
    char(*names)[NAME_BYTES] = present(calloc(count, sizeof *names));
    for (size_t index = 0; index < count; index++) {
        uint16_t *data = side.weights + index * (side.elements / count);
        snprintf(names[index], NAME_BYTES, "layers.%zu.weight", index);
        pieces[index] = refit_dense_piece(names[index], data, REFIT_BF16, 2, shape, NULL, NULL);
    }
    refit_options options = {.endpoint = endpoint, .pieces = {pieces, count}, .timeout = TIMEOUT};
    if (plugin_path)
        open_receiver(options, plugin_path);
    else
        open_sender(options);
    free(names);
    free(pieces);
}

static void print_details(const refit_report *report)
{
    printf("{\"staging_bytes\": %" PRIu64 ", \"routes\": {", report->staging_bytes);
    const char *comma = "";
    for (refit_route route = 0; route < REFIT_ROUTE_COUNT; route++) {
        if (!report->route_bytes[route])
            continue;
        printf("%s\"%s\": %" PRIu64, comma, refit_route_name(route), report->route_bytes[route]);
        comma = ", ";
    }
    fputs("}, \"phases\": {", stdout);
    for (refit_phase phase = 0; phase < REFIT_PHASE_COUNT; phase++)
        printf("%s\"%s\": %.9f", phase ? ", " : "", refit_phase_name(phase),
               report->phase_seconds[phase]);
    fputs("}}", stdout);
}

static void update(void)
{
    const refit_report *report;
    double start = seconds_on(CLOCK_MONOTONIC);
    must(side.sender ? refit_sender_push(side.sender, REFIT_NEXT_VERSION, &report, &error)
                     : side.plugin->pull(side.receiver, REFIT_WAIT_FOREVER, &report, &error));
    double end = seconds_on(CLOCK_MONOTONIC);
    refit_route expected = side.region ? REFIT_ROUTE_DIRECT : REFIT_ROUTE_BUCKET;
    if (side.sender && report->route_bytes[expected] != report->bytes)
        fail("the update took another route than was asked for");

    printf("[null, [%.9f, %.9f, ", start, end);
    print_details(report);
    puts("]]");
}

static void idle(double seconds)
{
    double before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    if (side.sender)
        usleep((useconds_t)(seconds * 1e6));
    else if (side.plugin->pull(side.receiver, seconds, NULL, &error) != REFIT_NO_UPDATE)
        fail("the receiver did not go on waiting");
    printf("[null, %.9f]\n", seconds_on(CLOCK_PROCESS_CPUTIME_ID) - before);
}

static void step(uint32_t version)
{
    side.version = version;
    if (side.sender)
        write_version(version);
}

static void answer(const char *call, double argument)
{
    if (strcmp(call, "update") == 0) {
        update();
        return;
    }
    if (strcmp(call, "idle") == 0) {
        idle(argument);
        return;
    }
    if (strcmp(call, "step") == 0)
        step((uint32_t)argument);
    else if (strcmp(call, "check") == 0)
        check();
    else if (strcmp(call, "corrupt") == 0)
        side.weights[side.elements - 1] ^= 1;
    else
        fail("unknown call");
    puts("[null, null]");
}

int main(int argc, char **argv)
{
    if (argc != 7)
        fail("usage: driver send ROUTE|receive PLUGIN ENDPOINT COUNT ROWS COLUMNS");
    bool sends = strcmp(argv[1], "send") == 0;
    int64_t count = strtol(argv[4], NULL, 10);
    int64_t shape[] = {strtol(argv[5], NULL, 10), strtol(argv[6], NULL, 10)};
    if (count < 1 || shape[0] < 1 || shape[1] < 1)
        fail("COUNT, ROWS and COLUMNS must be positive");
    hold((size_t)(count * shape[0] * shape[1]), sends && strcmp(argv[2], "direct") == 0);
    open_side(sends ? NULL : argv[2], argv[3], (size_t)count, shape);

    for (char line[128]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        char *rest = line;
        const char *call = strsep(&rest, " \n");
        answer(call, rest ? strtod(rest, NULL) : 0);
    }
    refit_sender_close(side.sender);
    if (side.receiver)
        side.plugin->close(side.receiver);
    return EXIT_SUCCESS;
}
