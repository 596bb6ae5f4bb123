/* A checkpoint on disk, as pieces. Functions that return false have printed the reason. */
#ifndef CLI_CHECKPOINT_H
#define CLI_CHECKPOINT_H

#include "safetensors.h"

/* All zeros is a closed checkpoint. */
typedef struct checkpoint {
    json_t *index;
    safetensors *files;
    size_t file_count;
    refit_piece *pieces;
    size_t piece_count;
} checkpoint;

/* `path` is a safetensors file, an index, a Hugging Face folder with one of those, or a model's
 * folder in the Hugging Face cache. Every tensor is checked against its file's size here. Close it
 * even after a failure. */
bool checkpoint_open(checkpoint *model, const char *path);
void checkpoint_close(checkpoint *model);

#endif
