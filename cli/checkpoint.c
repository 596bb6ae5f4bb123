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

static bool parse_index(checkpoint *model, const char *path, FILE *stream)
{
    char start[64];
    size_t size = fread(start, 1, sizeof start, stream), mark = strlen(BYTE_ORDER_MARK);
    if (!check_not_lfs_pointer(path, start, size))
        return false;
    bool marked = size >= mark && memcmp(start, BYTE_ORDER_MARK, mark) == 0;
    fseek(stream, marked ? (long)mark : 0, SEEK_SET);
    json_error_t error;
    model->index = json_loadf(stream, JSON_REJECT_DUPLICATES, &error);
    if (!model->index)
        return complain("%s is not valid JSON in UTF-8: line %d: %s", path, error.line, error.text);
    return true;
}

static bool load_index(checkpoint *model, const char *path)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return complain_errno("cannot open %s", path);
    bool parsed = parse_index(model, path, stream);
    fclose(stream);
    return parsed;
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

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static int is_weights(const struct dirent *entry)
{
    return is_visible(entry) && ends_with(entry->d_name, ".safetensors");
}

/* The folder must have one entry that `wanted` accepts. `otherwise` follows their number. */
static bool find_only(char path[PATH_MAX], const char *folder, int (*wanted)(const struct dirent *),
                      const char *otherwise)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, wanted, NULL);
    if (count < 0)
        return complain_errno("cannot list %s", folder);
    bool found = count == 1 ? join(path, folder, strlen(folder), entries[0]->d_name)
                            : complain("%s has %d %s", folder, count, otherwise);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return found;
}

static bool find_only_file(char path[PATH_MAX], const char *folder)
{
    if (!find_only(path, folder, is_weights,
                   ".safetensors files and no " INDEX_NAME "; name one file, or an index"))
        return false;
    const char *count = strstr(strrchr(path, '/'), "-of-");
    if (count && strtol(count + strlen("-of-"), NULL, 10) > 1)
        return complain("%s is one shard of several; the others are missing, as is " INDEX_NAME,
                        path);
    return true;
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

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* A model's folder in the Hugging Face cache holds blobs, and a snapshot for each revision. */
static bool open_folder_or_cache(checkpoint *model, const char *folder)
{
    char blobs[PATH_MAX], snapshots[PATH_MAX], snapshot[PATH_MAX];
    if (!join(blobs, folder, strlen(folder), "blobs") ||
        !join(snapshots, folder, strlen(folder), "snapshots"))
        return false;
    if (!is_folder(blobs) || !is_folder(snapshots))
        return open_folder(model, folder);
    return find_only(snapshot, snapshots, is_visible, "revisions; name the one to send") &&
           open_folder(model, snapshot);
}

bool checkpoint_open(checkpoint *model, const char *path)
{
    bool whole = is_folder(path)            ? open_folder_or_cache(model, path)
                 : ends_with(path, ".json") ? open_sharded(model, path)
                                            : open_single(model, path);
    for (size_t i = 0; whole && i < model->file_count; i++)
        whole = safetensors_check_end(&model->files[i]);
    return whole;
}

void checkpoint_close(checkpoint *model)
{
    for (size_t i = 0; i < model->file_count; i++)
        safetensors_close(&model->files[i]);
    free(model->files);
    free(model->pieces);
    json_decref(model->index);
}
