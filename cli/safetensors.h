/* Reading one safetensors file. Functions that return false have printed the reason. */
#ifndef CLI_SAFETENSORS_H
#define CLI_SAFETENSORS_H

#include <jansson.h>
#include <refit/types.h>

/* All zeros is a closed file. */
typedef struct safetensors {
    char *path;
    unsigned char *mapping;
    size_t size, data_offset;
    json_t *tensors; /* the header, without its metadata */
} safetensors;

/* Close it even after a failure. */
bool safetensors_open(safetensors *file, const char *path);
void safetensors_close(safetensors *file);

/* The part of opening that reads the header, given `path`, `mapping` and `size`. */
bool safetensors_parse(safetensors *file);

/* The piece borrows `name` and the file's mapping. */
bool safetensors_piece(const safetensors *file, const char *name, refit_piece *piece);

/* The file must end with its last tensor. A download that was resumed wrongly is longer. */
bool safetensors_check_end(const safetensors *file);

/* `start` is the beginning of any file of a checkpoint. */
bool check_not_lfs_pointer(const char *path, const void *start, size_t size);

#endif
