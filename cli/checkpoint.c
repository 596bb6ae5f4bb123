#include "checkpoint.h"

#include "complain.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define SINGLE_NAME "model.safetensors"
#define INDEX_NAME "model.safetensors.index.json"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

static bool join(char out[PATH_MAX], const char *folder, size_t folder_length, const char *name)
{
    if (snprintf(out, PATH_MAX, "%.*s%s%s", (int)folder_length, folder,
                 folder_length > 0 && folder[folder_length - 1] != '/' ? "/" : "",
                 name) >= PATH_MAX)
        return complain("the path of %s is too long", name);
    return true;
}

static bool make_room(checkpoint *model, const json_t *names, const char *path)
{
    size_t count = json_object_size(names);
    if (count == 0 || count > REFIT_MAX_PIECES)
        return complain("%s lists %zu tensors; it must list 1 to %d", path, count,
                        REFIT_MAX_PIECES);
    model->pieces = calloc(count, sizeof *model->pieces);
    return model->pieces || complain("out of memory");
}

static bool open_single(checkpoint *model, const char *path)
{
    model->files = calloc(1, sizeof *model->files);
    if (!model->files)
        return complain("out of memory");
    safetensors *file = &model->files[model->file_count++];
    if (!safetensors_open(file, path) || !make_room(model, file->tensors, path))
        return false;
    for (void *at = json_object_iter(file->tensors); at;
         at = json_object_iter_next(file->tensors, at))
        if (!safetensors_piece(file, json_object_iter_key(at),
                               &model->pieces[model->piece_count++]))
            return false;
    return true;
}

static bool load_index(checkpoint *model, const char *path)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return complain_errno("cannot open %s", path);
    char start[sizeof BYTE_ORDER_MARK] = "";
    if (!fgets(start, sizeof start, stream) || strcmp(start, BYTE_ORDER_MARK) != 0)
        rewind(stream);
    json_error_t error;
    model->index = json_loadf(stream, JSON_REJECT_DUPLICATES, &error);
    fclose(stream);
    if (!model->index)
        return complain("%s is not valid JSON in UTF-8: line %d: %s", path, error.line, error.text);
    return true;
}

static const safetensors *find_open(const checkpoint *model, const char *path)
{
    for (size_t i = model->file_count; i-- > 0;)
        if (model->files[i].path && strcmp(model->files[i].path, path) == 0)
            return &model->files[i];
    return NULL;
}

/* Opens the shard that the index names, unless it is open already. */
static const safetensors *find_shard(checkpoint *model, const char *index_path, const char *name)
{
    char path[PATH_MAX];
    const char *slash = strrchr(index_path, '/');
    if (!join(path, index_path, slash ? (size_t)(slash + 1 - index_path) : 0, name))
        return NULL;
    const safetensors *known = find_open(model, path);
    if (known)
        return known;
    safetensors *file = &model->files[model->file_count++];
    return safetensors_open(file, path) ? file : NULL;
}

static bool open_sharded(checkpoint *model, const char *path)
{
    if (!load_index(model, path))
        return false;
    json_t *map = json_object_get(model->index, "weight_map");
    if (!json_is_object(map))
        return complain("%s has no weight_map", path);
    if (!make_room(model, map, path))
        return false;
    model->files = calloc(json_object_size(map), sizeof *model->files);
    if (!model->files)
        return complain("out of memory");

    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_object_iter_key(at);
        const char *shard = json_string_value(json_object_iter_value(at));
        if (!shard)
            return complain("%s gives no file for '%s'", path, name);
        const safetensors *file = find_shard(model, path, shard);
        if (!file || !safetensors_piece(file, name, &model->pieces[model->piece_count++]))
            return false;
    }
    return true;
}

static int is_weights(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && ends_with(entry->d_name, ".safetensors");
}

static bool find_only_file(char path[PATH_MAX], const char *folder)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_weights, NULL);
    if (count < 0)
        return complain_errno("cannot list %s", folder);
    bool found = count == 1 ? join(path, folder, strlen(folder), entries[0]->d_name)
                            : complain("%s has %d .safetensors files and no " INDEX_NAME
                                       "; name one file, or an index",
                                       folder, count);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return found;
}

static bool open_folder(checkpoint *model, const char *folder)
{
    char index[PATH_MAX], single[PATH_MAX];
    struct stat ignored;
    if (!join(index, folder, strlen(folder), INDEX_NAME) ||
        !join(single, folder, strlen(folder), SINGLE_NAME))
        return false;
    bool has_single = lstat(single, &ignored) == 0;
    if (lstat(index, &ignored) != 0)
        return (has_single || find_only_file(single, folder)) && open_single(model, single);
    if (!open_sharded(model, index))
        return false;
    if (has_single && !find_open(model, single))
        return complain("%s has both " SINGLE_NAME " and the shards of " INDEX_NAME
                        ", so one is stale; name the one to send",
                        folder);
    return true;
}

bool checkpoint_open(checkpoint *model, const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return open_folder(model, path);
    return ends_with(path, ".json") ? open_sharded(model, path) : open_single(model, path);
}

void checkpoint_close(checkpoint *model)
{
    for (size_t i = 0; i < model->file_count; i++)
        safetensors_close(&model->files[i]);
    free(model->files);
    free(model->pieces);
    json_decref(model->index);
}
