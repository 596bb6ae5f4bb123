/* Host regions are sealed memfds: they need no /dev/shm, and vanish with their last user. */
#include "memory/memory.h"

#include "base/error.h"
#include "base/system.h"
#include "copy/host_executor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define HUGE_PAGE (UINT64_C(2) << 20)

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1; an older kernel refuses it, and keeps small pages */
#endif

/* Maps at a multiple of the huge page size, as huge pages require. */
static void *map_aligned(int fd, uint64_t bytes, int protection)
{
    uint64_t length = rf_round_up(bytes, (uint64_t)getpagesize());
    char *room = mmap(NULL, length + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return MAP_FAILED;
    uint64_t lead = -(uintptr_t)room % HUGE_PAGE;
    void *data = mmap(room + lead, length, protection, MAP_SHARED | MAP_FIXED, fd, 0);
    if (data == MAP_FAILED) {
        munmap(room, length + HUGE_PAGE);
        return MAP_FAILED;
    }
    if (lead > 0)
        munmap(room, lead);
    munmap(room + lead + length, HUGE_PAGE - lead);
    return data;
}

static refit_status create(uint64_t bytes, rf_mapping *out, refit_error *error)
{
    int fd = memfd_create("librefit", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *data = MAP_FAILED;
    if (fd >= 0 && ftruncate(fd, (off_t)bytes) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        data = map_aligned(fd, bytes, PROT_READ | PROT_WRITE);
    if (data == MAP_FAILED) {
        refit_status status = rf_fail_errno(error, "making a region of %" PRIu64 " bytes", bytes);
        if (fd >= 0)
            close(fd);
        return status;
    }
    *out = (rf_mapping){rf_random_id(), (uintptr_t)data, bytes, fd};
    return REFIT_OK;
}

/* Asks for a huge page at each boundary in the range. Shared memory rarely gets them otherwise,
 * and they make both mapping and strided reads faster. Only a range with a page in it collapses. */
static void prefer_huge_pages(const rf_mapping *mapping, uint64_t offset, uint64_t bytes)
{
    for (uint64_t at = rf_round_up(offset, HUGE_PAGE);
         at < offset + bytes && at + HUGE_PAGE <= mapping->bytes; at += HUGE_PAGE) {
        void *page = (void *)(mapping->address + at);
        if (madvise(page, 1, MADV_POPULATE_READ) != 0 ||
            madvise(page, HUGE_PAGE, MADV_COLLAPSE) != 0)
            return;
    }
}

static refit_status back(const rf_mapping *mapping, uint64_t offset, uint64_t bytes,
                         refit_error *error)
{
    prefer_huge_pages(mapping, offset, bytes);
    while (fallocate(mapping->handle, 0, (off_t)offset, (off_t)bytes) != 0) {
        if (errno != EINTR) {
            rf_set_errno_message(error, "allocating %" PRIu64 " bytes of shared memory", bytes);
            return REFIT_NO_MEMORY;
        }
    }
    return REFIT_OK;
}

static void discard(const rf_mapping *mapping, uint64_t offset, uint64_t bytes)
{
    fallocate(mapping->handle, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
              (off_t)bytes);
}

static refit_status import(int handle, rf_region_name name, rf_mapping *out, refit_error *error)
{
    /* Reading past the end of a file that has shrunk would raise SIGBUS. */
    int seals = fcntl(handle, F_GET_SEALS);
    struct stat file;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(handle, &file) != 0 ||
        (uint64_t)file.st_size < name.bytes)
        return rf_fail(error, REFIT_PEER,
                       "a sender's region is not a sealed file of %" PRIu64 " bytes", name.bytes);

    void *data = map_aligned(handle, name.bytes, PROT_READ);
    if (data == MAP_FAILED)
        return rf_fail_errno(error, "mapping a region of %" PRIu64 " bytes", name.bytes);
    madvise(data, name.bytes, MADV_DONTFORK); /* a child would keep the trainer's memory alive */
    *out = (rf_mapping){name.id, (uintptr_t)data, name.bytes, -1};
    return REFIT_OK;
}

static void release(rf_mapping *mapping)
{
    if (mapping->id == 0)
        return;
    munmap((void *)mapping->address, mapping->bytes);
    if (mapping->handle >= 0)
        close(mapping->handle);
    *mapping = (rf_mapping){0};
}

static refit_status create_executor(rf_executor **out, refit_error *error)
{
    return rf_host_executor_create(rf_best_kernel(), out, error);
}

const rf_memory rf_host_memory = {create, back, discard, import, release, create_executor};
