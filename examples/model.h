/* The toy model that the example trainer and server agree on: LAYERS square matrices. */
#ifndef MODEL_H
#define MODEL_H

#include <stdint.h>
#include <stdio.h>

enum {
    LAYERS = 24,
    WIDTH = 2048,
    NAME_BYTES = 32
};

static inline void layer_name(char name[NAME_BYTES], int layer)
{
    snprintf(name, NAME_BYTES, "layers.%d.weight", layer);
}

/* Stands in for training. The values are small whole numbers, so bf16 holds them exactly. */
static inline float weight_at(int64_t version, int layer, int64_t row, int64_t column)
{
    return (float)((int32_t)(version * 7 + (int64_t)layer * 13 + row * 31 + column) % 251);
}

#endif
