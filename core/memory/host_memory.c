#include "memory/host_memory.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define HUGE_PAGE (UINT64_C(2) << 20)
#define SAMPLED_PIECES 16

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1; an older kernel refuses it, and keeps small pages */
#endif

/* Reserves at a multiple of the huge page size, as huge pages require. */
static refit_status reserve(rf_mapping *mapping, refit_error *error)
{
    uint64_t length = rf_round_up(mapping->bytes, (uint64_t)getpagesize());
    char *room = mmap(NULL, length + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return rf_fail_errno(error, "placing a region of %" PRIu64 " bytes", mapping->bytes);
    uint64_t lead = -(uintptr_t)room % HUGE_PAGE;
    if (lead > 0)
        munmap(room, lead);
    munmap(room + lead + length, HUGE_PAGE - lead);
    mapping->address = (uintptr_t)room + lead;
    return REFIT_OK;
}

static void unreserve(const rf_mapping *mapping)
{
    munmap((void *)mapping->address, mapping->bytes);
}

refit_status rf_host_map_file(const rf_mapping *mapping, int file, bool writable,
                              refit_error *error)
{
    if (mmap((void *)mapping->address, mapping->bytes, PROT_READ | (writable ? PROT_WRITE : 0),
             MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
        return rf_fail_errno(error, "mapping a region of %" PRIu64 " bytes", mapping->bytes);
    return REFIT_OK;
}

static refit_status make(const rf_mapping *mapping, size_t chunk, refit_error *error)
{
    int file = memfd_create("librefit", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool made = file >= 0 && ftruncate(file, (off_t)mapping->bytes) == 0 &&
                fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
    refit_status status =
        made ? rf_host_map_file(mapping, file, true, error)
             : rf_fail_errno(error, "making a region of %" PRIu64 " bytes", mapping->bytes);
    if (status != REFIT_OK && file >= 0)
        close(file);
    mapping->chunks[chunk].handle = (uint64_t)file;
    return status;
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

static refit_status populate(const rf_mapping *mapping, uint64_t offset, uint64_t bytes,
                             refit_error *error)
{
    prefer_huge_pages(mapping, offset, bytes);
    while (fallocate(rf_host_file(mapping), 0, (off_t)offset, (off_t)bytes) != 0) {
        if (errno != EINTR) {
            rf_set_errno_message(error, "allocating %" PRIu64 " bytes of shared memory", bytes);
            return REFIT_NO_MEMORY;
        }
    }
    return REFIT_OK;
}

void rf_punch_file(int file, uint64_t offset, uint64_t bytes)
{
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)bytes);
}

static refit_status import(const rf_mapping *mapping, size_t chunk, int descriptor, bool writable,
                           refit_error *error)
{
    /* Reading past the end of a file that has shrunk would raise SIGBUS. */
    int seals = fcntl(descriptor, F_GET_SEALS);
    struct stat file;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(descriptor, &file) != 0 ||
        (uint64_t)file.st_size < mapping->bytes)
        return rf_fail(error, REFIT_PEER,
                       "a sender's region is not a sealed file of %" PRIu64 " bytes",
                       mapping->bytes);
    RF_TRY(rf_host_map_file(mapping, descriptor, writable, error));
    /* A child would keep the trainer's memory alive. */
    madvise((void *)mapping->address, mapping->bytes, MADV_DONTFORK);
    mapping->chunks[chunk].handle = (uint64_t)-1;
    return REFIT_OK;
}

static int export(const rf_mapping *mapping, size_t chunk)
{
    (void)chunk;
    return fcntl(rf_host_file(mapping), F_DUPFD_CLOEXEC, 0);
}

static void drop(const rf_mapping *mapping, size_t chunk)
{
    (void)chunk;
    if (rf_host_file(mapping) >= 0)
        close(rf_host_file(mapping));
}

const rf_memory rf_host_memory = {.processor = RF_CPU,
                                  .chunk_bytes = REFIT_MAX_TENSOR_BYTES,
                                  .reserve = reserve,
                                  .unreserve = unreserve,
                                  .make = make,
                                  .import = import,
                                  .export = export,
                                  .drop = drop,
                                  .populate = populate};

/* Asking about every piece would cost more than a small update does. */
refit_status rf_host_check_awake(const rf_layout *layout, refit_error *error)
{
    const rf_piece *sample[SAMPLED_PIECES];
    struct iovec firsts[SAMPLED_PIECES];
    size_t count = 0, step = layout->pieces.count / SAMPLED_PIECES + 1;
    for (size_t index = 0; index < layout->pieces.count; index += step) {
        const rf_piece *piece = sample[count] = &layout->pieces.items[index];
        if (piece->processor == RF_CPU && rf_piece_has_memory(piece))
            firsts[count++] = (struct iovec){(void *)piece->address, 1};
    }
    char bytes[SAMPLED_PIECES];
    ssize_t read = process_vm_readv(getpid(), &(struct iovec){bytes, count}, 1, firsts, count, 0);
    size_t readable = (size_t)RF_MAX(read, 0);
    if (readable >= count || (read < 0 && errno != EFAULT)) /* a sandbox may forbid the call */
        return REFIT_OK;
    return rf_fail(error, REFIT_INVALID,
                   "the memory of '%s' cannot be read: its owner is asleep, or has freed it",
                   sample[readable]->name);
}
