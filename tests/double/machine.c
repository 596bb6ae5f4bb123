#include "machine.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_CAPACITY (80L << 30)

long dbl_knob(const char *name, long fallback)
{
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 0) : fallback;
}

int dbl_device_count(void)
{
    long count = dbl_knob("DOUBLE_DEVICES", 4);
    return count < DBL_MAX_DEVICES ? (int)count : DBL_MAX_DEVICES;
}

/* The UUIDs differ in their first and last bytes, and hold zeros, which trip string functions. */
void dbl_device_uuid(int device, char uuid[DBL_UUID_BYTES])
{
    memset(uuid, 0, DBL_UUID_BYTES);
    uuid[0] = (char)(0xd0 + device);
    uuid[DBL_UUID_BYTES - 1] = (char)(device + 1);
}

void dbl_device_uuid_text(int device, char text[DBL_UUID_TEXT_BYTES])
{
    char uuid[DBL_UUID_BYTES];
    dbl_device_uuid(device, uuid);
    text = stpcpy(text, "GPU");
    for (int i = 0; i < DBL_UUID_BYTES; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        text += sprintf(text, starts_group ? "-%02x" : "%02x", (unsigned char)uuid[i]);
    }
}

int dbl_device_named(const char *text)
{
    int found = -1, matches = 0;
    for (int device = 0; device < dbl_device_count(); device++) {
        char uuid[DBL_UUID_TEXT_BYTES];
        dbl_device_uuid_text(device, uuid);
        if (strncmp(uuid, text, strlen(text)) == 0) {
            found = device;
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

size_t dbl_device_total(void)
{
    return (size_t)dbl_knob("DOUBLE_CAPACITY", DEFAULT_CAPACITY);
}

typedef struct folder {
    char path[DBL_PATH_BYTES / 2 - 1];
    DIR *entries;
} folder;

/* Locks the folder until closedir, so that no file is seen between its creation and its lock. */
static folder lock_folder(void)
{
    folder machine;
    const char *chosen = getenv("DOUBLE_MACHINE");
    if (chosen)
        snprintf(machine.path, sizeof machine.path, "%s", chosen);
    else
        snprintf(machine.path, sizeof machine.path, "/tmp/cuda-double-%d", (int)getuid());
    mkdir(machine.path, 0700);
    machine.entries = opendir(machine.path);
    if (!machine.entries) {
        perror(machine.path);
        abort();
    }
    while (flock(dirfd(machine.entries), LOCK_EX) != 0)
        continue;
    return machine;
}

/* Fills in the rest from the path, which ends in "/gpuDEVICE-CREATOR-USE" and a random tail. */
static bool describe(dbl_file *file)
{
    char *at = strrchr(file->path, '/');
    struct stat status;
    if (!at || strncmp(at, "/gpu", 4) != 0 || stat(file->path, &status) != 0)
        return false;
    file->device = (int)strtol(at + 4, &at, 10);
    if (*at != '-')
        return false;
    file->creator = (int)strtol(at + 1, &at, 10);
    if (*at != '-')
        return false;
    file->use = (dbl_use)at[1];
    file->bytes = (size_t)status.st_size;
    return true;
}

static void visit_locked(folder *machine, int device, dbl_file_visitor *visit, void *context)
{
    for (struct dirent *entry; (entry = readdir(machine->entries));) {
        dbl_file file;
        snprintf(file.path, sizeof file.path, "%s/%s", machine->path, entry->d_name);
        if (describe(&file) && !dbl_file_reap(&file) && file.device == device)
            visit(&file, context);
    }
}

void dbl_files_visit(int device, dbl_file_visitor *visit, void *context)
{
    folder machine = lock_folder();
    visit_locked(&machine, device, visit, context);
    closedir(machine.entries);
}

static void add_bytes(const dbl_file *file, void *sum)
{
    *(size_t *)sum += file->bytes;
}

size_t dbl_device_used(int device)
{
    size_t used = 0, total = dbl_device_total();
    dbl_files_visit(device, add_bytes, &used);
    return used < total ? used : total;
}

static int create_locked(const folder *machine, dbl_use use, int device, size_t bytes,
                         dbl_file *file)
{
    *file = (dbl_file){.use = use, .device = device, .creator = getpid(), .bytes = bytes};
    snprintf(file->path, sizeof file->path, "%s/gpu%d-%d-%cXXXXXX", machine->path, device,
             file->creator, use);
    int descriptor = mkostemp(file->path, O_CLOEXEC);
    if (descriptor < 0 ||
        (flock(descriptor, LOCK_SH) == 0 && posix_fallocate(descriptor, 0, (off_t)bytes) == 0))
        return descriptor;
    unlink(file->path);
    close(descriptor);
    return -1;
}

int dbl_file_create(dbl_use use, int device, size_t bytes, dbl_file *file)
{
    folder machine = lock_folder();
    size_t used = 0, total = dbl_device_total();
    /* Counting takes a while, so it is done only when it matters, and to clear out the dead. */
    if (total != DEFAULT_CAPACITY || use == DBL_USE_CONTEXT)
        visit_locked(&machine, device, add_bytes, &used);
    bool fits = bytes <= total && used <= total - bytes;
    int descriptor = fits ? create_locked(&machine, use, device, bytes, file) : -1;
    closedir(machine.entries);
    return descriptor;
}

int dbl_file_open(const dbl_file *file)
{
    int descriptor = open(file->path, O_RDWR | O_CLOEXEC);
    if (descriptor >= 0)
        flock(descriptor, LOCK_SH);
    return descriptor;
}

bool dbl_file_identify(int descriptor, dbl_file *file)
{
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    *file = (dbl_file){0};
    return readlink(link, file->path, sizeof file->path - 1) > 0 && describe(file);
}

bool dbl_file_reap(const dbl_file *file)
{
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return true;
    bool dead = flock(descriptor, LOCK_EX | LOCK_NB) == 0;
    if (dead)
        unlink(file->path);
    close(descriptor);
    return dead;
}
