/* One rank of a trainer. It holds a band of each matrix's rows in f32, on a GPU if there is one,
 * and pushes after each step.
 *
 *     trainer ENDPOINT RANK WORLD_SIZE STEPS */
#include "device.h"
#include "model.h"

#include <err.h>
#include <refit/sender.h>
#include <stdlib.h>

static void train(const refit_piece *pieces, int64_t version)
{
    static float weights[WIDTH * WIDTH];
    for (int layer = 0; layer < LAYERS; layer++) {
        const refit_piece *piece = &pieces[layer];
        for (int64_t row = 0; row < piece->extent[0]; row++)
            for (int64_t column = 0; column < WIDTH; column++)
                weights[row * WIDTH + column] =
                    weight_at(version, layer, piece->offset[0] + row, column);
        device_copy(piece->data, weights, (size_t)piece->extent[0] * WIDTH * sizeof *weights);
    }
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: trainer ENDPOINT RANK WORLD_SIZE STEPS");
    int32_t rank = (int32_t)strtol(argv[2], NULL, 10);
    int32_t world_size = (int32_t)strtol(argv[3], NULL, 10);
    int64_t steps = strtol(argv[4], NULL, 10);
    if (rank < 0 || rank >= world_size || world_size > WIDTH)
        errx(2, "RANK must be less than WORLD_SIZE, which may be up to %d", WIDTH);

    int64_t shape[] = {WIDTH, WIDTH};
    int64_t offset[] = {(int64_t)WIDTH * rank / world_size, 0};
    int64_t extent[] = {(int64_t)WIDTH * (rank + 1) / world_size - offset[0], WIDTH};
    size_t shard_elements = (size_t)extent[0] * WIDTH;

    /* Weights in a region take the direct route. Any other memory would work too, by bucket. */
    refit_memory memory = open_device();
    refit_error error;
    refit_region *region;
    if (refit_region_create(memory, LAYERS * shard_elements * sizeof(float), &region, &error))
        errx(1, "%s", error.message);
    float *weights = refit_region_data(region);

    char names[LAYERS][NAME_BYTES];
    refit_piece pieces[LAYERS];
    for (int layer = 0; layer < LAYERS; layer++) {
        layer_name(names[layer], layer);
        pieces[layer] = refit_dense_piece(names[layer], weights + layer * shard_elements, REFIT_F32,
                                          2, shape, offset, extent);
        pieces[layer].memory = memory;
    }

    refit_sender_config config = {.size = sizeof config,
                                  .options = {.endpoint = argv[1],
                                              .rank = rank,
                                              .world_size = world_size,
                                              .pieces = {pieces, LAYERS}}};
    refit_sender *sender;
    if (refit_sender_open(&config, &sender, &error))
        errx(1, "%s", error.message);

    for (int64_t step = 1; step <= steps; step++) {
        train(pieces, step);
        if (refit_sender_push(sender, step, NULL, &error))
            errx(1, "%s", error.message);
    }
    refit_sender_close(sender);
    refit_region_destroy(region);
    return 0;
}
