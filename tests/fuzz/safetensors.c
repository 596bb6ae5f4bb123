/* Whatever the bytes, the reader either refuses them or gives pieces that lie inside the file. */
#include "safetensors.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#define DATA_BYTES 256

static void check_inside(const safetensors *file, const refit_piece *piece)
{
    /* Unlike the reader's integers, this cannot wrap around. */
    long double bytes = (long double)refit_dtype_size(piece->dtype);
    for (int32_t dim = 0; dim < piece->ndim; dim++) {
        if (piece->shape[dim] < 0)
            abort();
        bytes *= (long double)piece->shape[dim];
    }
    size_t start = (uintptr_t)piece->data - (uintptr_t)file->mapping;
    if (start < file->data_offset || start > file->size || bytes > file->size - start)
        abort();
}

static void read_file(const uint8_t *bytes, size_t size)
{
    safetensors file = {.path = "input", .mapping = (unsigned char *)bytes, .size = size};
    if (safetensors_parse(&file)) {
        for (void *at = json_object_iter(file.tensors); at;
             at = json_object_iter_next(file.tensors, at)) {
            refit_piece piece;
            if (safetensors_piece(&file, json_object_iter_key(at), &piece))
                check_inside(&file, &piece);
        }
        safetensors_check_end(&file);
    }
    json_decref(file.tensors);
}

/* Few mutations of a whole file keep its length field true, so the input is also given one. */
static void read_as_header(const uint8_t *header, size_t size)
{
    uint64_t length = htole64(size);
    size_t total = sizeof length + size + DATA_BYTES;
    uint8_t *bytes = calloc(1, total);
    memcpy(bytes, &length, sizeof length);
    memcpy(bytes + sizeof length, header, size);
    read_file(bytes, total);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    read_file(bytes, size);
    read_as_header(bytes, size);
    return 0;
}
