#include "model.h"

shards shards_cut(int64_t side, int axis, int rank, int count)
{
    shards part = {side, {0, 0}, {side, side}};
    part.offset[axis] = side * rank / count;
    part.extent[axis] = side * (rank + 1) / count - part.offset[axis];
    return part;
}

static int64_t volume(const shards *part)
{
    return part->extent[0] * part->extent[1];
}

size_t shards_bytes(const shards *part)
{
    return (size_t)(TENSORS * volume(part)) * sizeof(uint32_t);
}

refit_piece shards_piece(const shards *part, uint32_t *data, int tensor)
{
    static const char *const names[TENSORS] = {"embed", "layer", "head"};
    return refit_dense_piece(names[tensor], data + tensor * volume(part), REFIT_U32, 2,
                             (int64_t[]){part->side, part->side}, part->offset, part->extent);
}

static uint32_t value_at(const shards *part, int64_t index, int64_t version)
{
    int64_t tensor = index / volume(part);
    int64_t row = part->offset[0] + index % volume(part) / part->extent[1];
    int64_t column = part->offset[1] + index % part->extent[1];
    return (uint32_t)((tensor * part->side + row) * part->side + column + version * 0x9e3779b1);
}

void shards_fill(const shards *part, uint32_t *data, int64_t version)
{
    for (int64_t index = 0; index < TENSORS * volume(part); index++)
        data[index] = value_at(part, index, version);
}

bool shards_hold(const shards *part, const uint32_t *data, int64_t version)
{
    for (int64_t index = 0; index < TENSORS * volume(part); index++)
        if (data[index] != value_at(part, index, version))
            return false;
    return true;
}
