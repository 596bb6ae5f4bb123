/* Offloading a host region to a scratch file, which is then mapped at the region's addresses.
 * Ranges that hold nothing are holes, in the file as in memory, and are not copied. */
#include "region/region.h"

#include "base/error.h"
#include "base/fork.h"
#include "memory/host_memory.h"
#include "usage/host.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    STEP_BYTES = 8 << 20,
    /* The disk works this far ahead of or behind us, which bounds the file cache that we use. */
    WINDOW_BYTES = 64 << 20
};

typedef struct extent {
    off_t begin, end;
} extent;

/* Moves on to the next step's worth of the file's data. Start with zeros. False at the end. */
static bool next_step(int file, extent *run, extent *step)
{
    step->begin = step->end;
    if (step->begin == run->end) { /* finding a hole takes a scan, so it is done once for each */
        step->begin = lseek(file, run->end, SEEK_DATA);
        if (step->begin < 0)
            return false;
        run->end = lseek(file, step->begin, SEEK_HOLE);
    }
    step->end = RF_MIN(run->end, step->begin + STEP_BYTES);
    return run->end > 0;
}

/* Writes a step of the mapping to the file, or reads it from there. */
static bool move_step(const rf_mapping *mapping, int file, extent step, bool writes)
{
    while (step.begin < step.end) {
        char *data = (char *)mapping->address + step.begin;
        size_t bytes = (size_t)(step.end - step.begin);
        ssize_t moved =
            writes ? pwrite(file, data, bytes, step.begin) : pread(file, data, bytes, step.begin);
        if (moved == 0)
            errno = EIO;
        if (moved <= 0 && errno != EINTR)
            return false;
        step.begin += RF_MAX(moved, 0);
    }
    return true;
}

static bool flush_and_uncache(int file, off_t begin, off_t end)
{
    unsigned wholly =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    if (sync_file_range(file, begin, end - begin, wholly) != 0)
        return false;
    posix_fadvise(file, begin, end - begin, POSIX_FADV_DONTNEED);
    return true;
}

static bool write_out(const rf_mapping *mapping, int file)
{
    off_t flushed = 0;
    for (extent run = {0}, step = {0}; next_step(rf_host_file(mapping), &run, &step);) {
        if (!move_step(mapping, file, step, true) ||
            sync_file_range(file, step.begin, step.end - step.begin, SYNC_FILE_RANGE_WRITE) != 0)
            return false;
        off_t behind = step.begin - WINDOW_BYTES;
        if (behind > flushed && !flush_and_uncache(file, flushed, behind))
            return false;
        flushed = RF_MAX(flushed, behind);
    }
    return errno == ENXIO && fdatasync(file) == 0;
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
    while ((errno = posix_fallocate(file, 0, (off_t)mapping->bytes)) == EINTR)
        continue;
    if (errno != 0 || !write_out(mapping, file))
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
    posix_fadvise(file, 0, 0, POSIX_FADV_SEQUENTIAL);
    for (extent run = {0}, step = {0}; next_step(file, &run, &step);) {
        off_t bytes = step.end - step.begin;
        RF_TRY(rf_mapping_back(mapping, (uint64_t)step.begin, (uint64_t)bytes, error));
        if (!move_step(mapping, file, step, false))
            break;
        posix_fadvise(file, step.begin, bytes, POSIX_FADV_DONTNEED);
    }
    return errno == ENXIO ? REFIT_OK : rf_fail_errno(error, "reading a scratch file");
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
    }
    rf_mapping_release(&fresh);
    return status;
}
