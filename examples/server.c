/* A server that loads the plugin. It holds the whole model in bf16, on a GPU if there is one, and
 * checks every element after each update.
 *
 *     server PLUGIN ENDPOINT UPDATES */
#include "device.h"
#include "model.h"

#include <dlfcn.h>
#include <err.h>
#include <inttypes.h>
#include <poll.h>
#include <refit/plugin.h>
#include <stdlib.h>
#include <string.h>

static uint16_t (*weights)[WIDTH][WIDTH]; /* on the device */
static uint16_t matrix[WIDTH][WIDTH];

static const refit_plugin *load_plugin(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    refit_plugin_entry *entry =
        library ? (refit_plugin_entry *)dlsym(library, REFIT_PLUGIN_SYMBOL) : NULL;
    if (!entry)
        errx(1, "%s", dlerror());
    const refit_plugin *plugin = entry(REFIT_PLUGIN_VERSION);
    if (!plugin)
        errx(1, "%s does not offer version %d of the interface", path, REFIT_PLUGIN_VERSION);
    return plugin;
}

static refit_receiver *open_receiver(const refit_plugin *refit, const char *endpoint,
                                     refit_memory memory)
{
    char names[LAYERS][NAME_BYTES];
    refit_piece pieces[LAYERS];
    for (int layer = 0; layer < LAYERS; layer++) {
        layer_name(names[layer], layer);
        pieces[layer] = refit_dense_piece(names[layer], weights[layer], REFIT_BF16, 2,
                                          (int64_t[]){WIDTH, WIDTH}, NULL, NULL);
        pieces[layer].memory = memory;
    }
    refit_receiver_config config = {.size = sizeof config,
                                    .options = {.endpoint = endpoint, .pieces = {pieces, LAYERS}}};
    refit_error error;
    refit_receiver *receiver;
    if (refit->open(&config, &receiver, &error))
        errx(1, "%s", error.message);
    return receiver;
}

/* Stands in for serving requests. */
static void serve(int64_t version)
{
    for (int layer = 0; layer < LAYERS; layer++) {
        device_copy(matrix, weights[layer], sizeof matrix);
        for (int row = 0; row < WIDTH; row++) {
            for (int column = 0; column < WIDTH; column++) {
                uint32_t bits = (uint32_t)matrix[row][column] << 16;
                float weight;
                memcpy(&weight, &bits, sizeof weight);
                if (weight != weight_at(version, layer, row, column))
                    errx(1, "layer %d is wrong at [%d, %d]", layer, row, column);
            }
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: server PLUGIN ENDPOINT UPDATES");
    refit_memory memory = open_device();
    weights = device_allocate(LAYERS * sizeof matrix);
    memset(matrix, 0xff, sizeof matrix); /* NaN, until the first update */
    for (int layer = 0; layer < LAYERS; layer++)
        device_copy(weights[layer], matrix, sizeof matrix);
    const refit_plugin *refit = load_plugin(argv[1]);
    refit_receiver *receiver = open_receiver(refit, argv[2], memory);

    for (long left = strtol(argv[3], NULL, 10); left > 0;) {
        /* A real server would poll its clients' sockets here too. */
        poll(&(struct pollfd){.fd = refit->fileno(receiver), .events = POLLIN}, 1, -1);

        refit_error error;
        const refit_report *report;
        refit_status status = refit->pull(receiver, 0, &report, &error);
        if (status != REFIT_OK && status != REFIT_NO_UPDATE)
            warnx("%s", error.message); /* a later update will repair it */

        int64_t version;
        if (refit->state(receiver, &version) == REFIT_READY)
            serve(version);
        if (status == REFIT_OK) {
            printf("version %" PRId64
                   " on the %s: %.0f MB in %.1f ms, %.1f GB/s, every element checked\n",
                   report->version, memory == REFIT_HOST ? "host" : "GPU",
                   (double)report->bytes / 1e6, report->seconds * 1e3,
                   (double)report->bytes / 1e9 / report->seconds);
            left--;
        }
    }
    refit->close(receiver);
    return 0;
}
