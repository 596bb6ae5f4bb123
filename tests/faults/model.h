/* A small model whose every element depends on its place and the version. */
#ifndef FAULTS_MODEL_H
#define FAULTS_MODEL_H

#include <refit/types.h>

#define TENSORS 3
#define UNWRITTEN 0 /* the version that an engine starts with */
#define NO_VERSION (-1)

/* One rank's part of each of the square tensors. */
typedef struct shards {
    int64_t side, offset[2], extent[2];
} shards;

/* Part `rank` of `count`, cut along `axis`. */
shards shards_cut(int64_t side, int axis, int rank, int count);

/* Of the memory, `data` below, that holds them all. */
size_t shards_bytes(const shards *part);

refit_piece shards_piece(const shards *part, uint32_t *data, int tensor);
void shards_fill(const shards *part, uint32_t *data, int64_t version);
bool shards_hold(const shards *part, const uint32_t *data, int64_t version);

#endif
