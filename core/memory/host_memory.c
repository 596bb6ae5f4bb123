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

static refit_status create(uint64_t bytes, rf_mapping *out, refit_error *error)
{
    int fd = memfd_create("librefit", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *data = MAP_FAILED;
    if (fd >= 0 && ftruncate(fd, (off_t)bytes) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED) {
        refit_status status = rf_fail_errno(error, "making a region of %" PRIu64 " bytes", bytes);
        if (fd >= 0)
            close(fd);
        return status;
    }
    *out = (rf_mapping){rf_random_id(), (uintptr_t)data, bytes, fd};
    return REFIT_OK;
}

static refit_status back(const rf_mapping *mapping, uint64_t offset, uint64_t bytes,
                         refit_error *error)
{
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

    void *data = mmap(NULL, name.bytes, PROT_READ, MAP_SHARED, handle, 0);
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
