#include "safetensors.h"

#include "complain.h"

#include <endian.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_HEADER_BYTES 100000000 /* the format's own limit */
#define LFS_POINTER "version https://git-lfs"

static const struct {
    const char *name;
    refit_dtype dtype;
} dtypes[] = {
    {"BF16", REFIT_BF16},
    {"F16", REFIT_F16},
    {"F32", REFIT_F32},
    {"F64", REFIT_F64},
    {"I8", REFIT_I8},
    {"I16", REFIT_I16},
    {"I32", REFIT_I32},
    {"I64", REFIT_I64},
    {"U8", REFIT_U8},
    {"U16", REFIT_U16},
    {"U32", REFIT_U32},
    {"U64", REFIT_U64},
    {"BOOL", REFIT_BOOL},
    {"F8_E4M3", REFIT_F8_E4M3},
    {"F8_E4M3FNUZ", REFIT_F8_E4M3FNUZ},
    {"F8_E5M2", REFIT_F8_E5M2},
    {"F8_E5M2FNUZ", REFIT_F8_E5M2FNUZ},
    {"F8_E8M0", REFIT_F8_E8M0},
};

static bool map_descriptor(safetensors *file, int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return complain("%s is not a regular file", file->path);
    if (status.st_size == 0)
        return true; /* it cannot be mapped, and will not parse */
    void *mapping = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (mapping == MAP_FAILED)
        return complain_errno("cannot map %s", file->path);
    file->mapping = mapping;
    file->size = (size_t)status.st_size;
    return true;
}

bool check_not_lfs_pointer(const char *path, const void *start, size_t size)
{
    if (size >= strlen(LFS_POINTER) && memcmp(start, LFS_POINTER, strlen(LFS_POINTER)) == 0)
        return complain("%s is a Git LFS pointer, not the file itself; run `git lfs pull`", path);
    return true;
}

bool safetensors_parse(safetensors *file)
{
    if (file->size < sizeof(uint64_t))
        return complain("%s is truncated: it has only %zu bytes", file->path, file->size);
    if (!check_not_lfs_pointer(file->path, file->mapping, file->size))
        return false;
    uint64_t length;
    memcpy(&length, file->mapping, sizeof length);
    length = le64toh(length);
    if (length > MAX_HEADER_BYTES)
        return complain("%s is not a safetensors file", file->path);
    file->data_offset = sizeof length + length;
    if (file->data_offset > file->size)
        return complain("%s is truncated in its header", file->path);

    json_error_t error;
    file->tensors = json_loadb((const char *)file->mapping + sizeof length, length,
                               JSON_REJECT_DUPLICATES, &error);
    if (!json_is_object(file->tensors))
        return complain("%s has no valid safetensors header: %s", file->path,
                        file->tensors ? "it is not a JSON object" : error.text);
    json_object_del(file->tensors, "__metadata__");
    return true;
}

bool safetensors_open(safetensors *file, const char *path)
{
    file->path = strdup(path);
    int fd = file->path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (fd < 0)
        return complain_errno("cannot open %s", path);
    bool mapped = map_descriptor(file, fd);
    close(fd);
    return mapped && safetensors_parse(file);
}

void safetensors_close(safetensors *file)
{
    if (file->mapping)
        munmap(file->mapping, file->size);
    json_decref(file->tensors);
    free(file->path);
}

static bool find_dtype(const char *name, refit_dtype *dtype)
{
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        if (strcmp(dtypes[i].name, name) == 0) {
            *dtype = dtypes[i].dtype;
            return true;
        }
    }
    return false;
}

/* Multiplies `*bytes` by each dimension. False if one is not a size, or the product overflows. */
static bool read_shape(const json_t *list, int64_t *shape, int64_t *bytes)
{
    for (size_t dim = 0; dim < json_array_size(list); dim++) {
        const json_t *size = json_array_get(list, dim);
        shape[dim] = json_integer_value(size);
        if (!json_is_integer(size) || shape[dim] < 0 ||
            __builtin_mul_overflow(*bytes, shape[dim], bytes))
            return false;
    }
    return json_is_array(list);
}

bool safetensors_piece(const safetensors *file, const char *name, refit_piece *piece)
{
    json_t *entry = json_object_get(file->tensors, name), *shape_list;
    if (!entry)
        return complain("%s does not hold '%s', though the index says so", file->path, name);
    const char *dtype_name;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype_name, "shape",
                       &shape_list, "data_offsets", &begin, &end) != 0)
        return complain("%s: the entry for '%s' is malformed: %s", file->path, name, error.text);

    refit_dtype dtype;
    if (!find_dtype(dtype_name, &dtype))
        return complain("%s: '%s' has the unsupported type %s", file->path, name, dtype_name);
    size_t ndim = json_array_size(shape_list);
    if (ndim > REFIT_MAX_DIMS)
        return complain("%s: '%s' has %zu dimensions; the limit is %d", file->path, name, ndim,
                        REFIT_MAX_DIMS);
    int64_t shape[REFIT_MAX_DIMS] = {0}, bytes = (int64_t)refit_dtype_size(dtype);
    if (!read_shape(shape_list, shape, &bytes) || begin < 0 || end < begin || end - begin != bytes)
        return complain("%s: the shape of '%s' does not match its offsets", file->path, name);
    if ((uint64_t)end > file->size - file->data_offset)
        return complain("%s is truncated: '%s' ends at byte %ju, but the file has %zu", file->path,
                        name, (uintmax_t)end + file->data_offset, file->size);

    *piece = refit_dense_piece(name, file->mapping + file->data_offset + begin, dtype,
                               (int32_t)ndim, shape, NULL, NULL);
    return true;
}

bool safetensors_check_end(const safetensors *file)
{
    json_int_t last = 0;
    for (void *at = json_object_iter(file->tensors); at;
         at = json_object_iter_next(file->tensors, at)) {
        const json_t *offsets = json_object_get(json_object_iter_value(at), "data_offsets");
        json_int_t end = json_integer_value(json_array_get(offsets, 1));
        last = end > last ? end : last;
    }
    uintmax_t expected = (uintmax_t)last + file->data_offset;
    if (expected != file->size)
        return complain("%s is damaged: its tensors end at byte %ju, but it has %zu", file->path,
                        expected, file->size);
    return true;
}
