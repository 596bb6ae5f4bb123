/* Offloading a host region to a scratch file, which is then mapped at the region's addresses.
 * Ranges that hold nothing are holes, in the file as in memory, and are not copied. */
#include "region/region.h"

#include "base/error.h"
#include "base/fork.h"
#include "copy/pool.h"
#include "memory/host_memory.h"
#include "usage/host.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    STEP_BYTES = 4 << 20,
    THREADS = 4 /* so that the disk is busy while memory is being allocated */
};

typedef struct step {
    off_t begin, end;
} step;

/* A copy between a mapping and a scratch file, in steps that any thread may take. */
typedef struct haul {
    const rf_mapping *mapping;
    int file;
    bool writes;
    RF_ARRAY(step) steps;
    atomic_int failure; /* an errno value */
} haul;

/* In whole pages, as direct I/O requires. */
static off_t file_bytes(const rf_mapping *mapping)
{
    return (off_t)rf_round_up(mapping->bytes, (uint64_t)getpagesize());
}

static bool list_steps(haul *h, int source)
{
    for (off_t at = 0, hole; (at = lseek(source, at, SEEK_DATA)) >= 0;) {
        if ((hole = lseek(source, at, SEEK_HOLE)) < 0)
            return false;
        hole = (off_t)rf_round_up((uint64_t)hole, (uint64_t)getpagesize());
        for (off_t end; at < hole; at = end) {
            end = RF_MIN(hole, at - at % STEP_BYTES + STEP_BYTES);
            if (!RF_APPEND(&h->steps, (step){at, end}))
                return false;
        }
    }
    return errno == ENXIO;
}

static bool move_bytes(const haul *h, step range)
{
    while (range.begin < range.end) {
        char *data = (char *)h->mapping->address + range.begin;
        size_t bytes = (size_t)(range.end - range.begin);
        ssize_t moved = h->writes ? pwrite(h->file, data, bytes, range.begin)
                                  : pread(h->file, data, bytes, range.begin);
        if (moved == 0)
            errno = EIO;
        if (moved <= 0 && errno != EINTR)
            return false;
        range.begin += RF_MAX(moved, 0);
    }
    return true;
}

static void take_step(void *context, size_t index)
{
    haul *h = context;
    step range = h->steps.items[index];
    uint64_t bytes = RF_MIN((uint64_t)range.end, h->mapping->bytes) - (uint64_t)range.begin;
    if (h->failure != 0)
        return;
    if (!h->writes && rf_mapping_back(h->mapping, (uint64_t)range.begin, bytes, NULL) != REFIT_OK)
        h->failure = ENOMEM;
    else if (!move_bytes(h, range))
        h->failure = errno;
}

/* Copies the ranges that hold data. False, with errno set, on a failure. */
static bool haul_all(const rf_mapping *mapping, int file, bool writes)
{
    haul h = {.mapping = mapping, .file = file, .writes = writes};
    rf_pool *pool = rf_pool_create();
    if (pool && list_steps(&h, writes ? rf_host_file(mapping) : file))
        rf_pool_run(pool, THREADS, h.steps.count, take_step, &h);
    else
        h.failure = errno;
    rf_pool_destroy(pool);
    free(h.steps.items);
    errno = h.failure;
    return errno == 0;
}

static bool is_in_memory(int file)
{
    struct statfs system;
    return fstatfs(file, &system) == 0 &&
           (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

/* All of its blocks are taken now, or a write through the mapping could meet a full disk. */
static refit_status fill_scratch(const rf_mapping *mapping, int file, const char *folder,
                                 refit_error *error)
{
    if (is_in_memory(file))
        return rf_fail(error, REFIT_INVALID,
                       "the folder %s is in memory, so offloading to it would free none; choose "
                       "one on a disk",
                       folder);
    while ((errno = posix_fallocate(file, 0, file_bytes(mapping))) == EINTR)
        continue;
    if (errno != 0 || !haul_all(mapping, file, true) || fdatasync(file) != 0)
        return rf_fail_errno(error, "offloading %" PRIu64 " bytes to %s", mapping->bytes, folder);
    return REFIT_OK;
}

static refit_status save(refit_region *region, const char *folder, refit_error *error)
{
    if (!folder)
        folder = getenv("TMPDIR");
    if (!folder || !folder[0])
        folder = "/var/tmp";
    if (region->scratch >= 0)
        close(region->scratch);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/librefit-XXXXXX", folder);
    region->scratch = mkostemp(path, O_CLOEXEC);
    if (region->scratch < 0)
        return rf_fail_errno(error, "making a scratch file in %s", folder);
    unlink(path);
    fcntl(region->scratch, F_SETFL, O_DIRECT); /* past the file cache, where that can be done */

    refit_status status = fill_scratch(&region->mapping, region->scratch, folder, error);
    if (status != REFIT_OK) {
        close(region->scratch);
        region->scratch = -1;
    }
    return status;
}

refit_status rf_host_offload(refit_region *region, refit_offload_mode mode, const char *folder,
                             refit_error *error)
{
    const rf_mapping *mapping = &region->mapping;
    uint64_t bytes = refit_region_measure(region).resident;
    if (mode == REFIT_DISCARD) { /* it stays usable as it is, and takes pages as they are touched */
        rf_punch_file(rf_host_file(mapping), 0, mapping->bytes);
        return REFIT_OK;
    }
    if (mode == REFIT_SAVE)
        RF_TRY(save(region, folder, error));
    posix_fadvise(region->scratch, 0, 0, POSIX_FADV_DONTNEED);
    RF_TRY(rf_host_map_file(mapping, region->scratch, true, error));
    rf_mapping_drop(mapping, 0);
    region->offloaded_bytes = bytes;
    return REFIT_OK;
}

static refit_status read_in(const rf_mapping *mapping, int file, refit_error *error)
{
    RF_TRY(rf_mapping_make(mapping, 0, mapping->bytes, error));
    if (!haul_all(mapping, file, false))
        return rf_fail_errno(error, "restoring %" PRIu64 " bytes from a scratch file",
                             mapping->bytes);
    return REFIT_OK;
}

/* The new memory is filled elsewhere, so that a failure leaves the file in place. */
refit_status rf_host_restore(refit_region *region, refit_error *error)
{
    if (region->residence == RF_DISCARDED)
        return REFIT_OK;
    RF_TRY(rf_host_check_room(region->offloaded_bytes, error));
    rf_mapping fresh;
    uint64_t fork_count = rf_fork_count();
    RF_TRY(rf_mapping_reserve(&rf_host_memory, rf_mapping_name(&region->mapping), &fresh, error));
    refit_status status = read_in(&fresh, region->scratch, error);
    if (status == REFIT_OK)
        status = rf_host_map_file(&region->mapping, rf_host_file(&fresh), true, error);
    if (status == REFIT_OK) {
        region->mapping.chunks[0] = fresh.chunks[0];
        fresh.chunks[0].mapped = false;
        region->fork_count = fork_count;
        region->offloaded_bytes = 0;
        posix_fadvise(region->scratch, 0, 0, POSIX_FADV_DONTNEED);
    }
    rf_mapping_release(&fresh);
    return status;
}
