#include "driver/space.h"

#include "driver/context.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define INACCESSIBLE (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* Closes the descriptor. As with a real driver, a forked child inherits no device memory. */
static void *map_file(void *at, size_t bytes, int descriptor)
{
    if (descriptor < 0)
        return NULL;
    int flags = MAP_SHARED | (at ? MAP_FIXED : 0);
    void *memory = mmap(at, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    close(descriptor);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, bytes, MADV_DONTFORK);
    return memory;
}

static CUresult hold(const dbl_file *file, int descriptor, dbl_backing **backing)
{
    void *pin = map_file(NULL, file->bytes, descriptor);
    if (!pin)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *backing = dbl_allocate(sizeof(dbl_backing));
    **backing = (dbl_backing){.file = *file, .pin = pin, .references = 1};
    return CUDA_SUCCESS;
}

CUresult dbl_backing_create(dbl_use use, int device, size_t bytes, dbl_backing **backing)
{
    dbl_file file = {0};
    int descriptor = dbl_file_create(use, device, bytes, &file);
    DBL_TRY(hold(&file, descriptor, backing));
    memset((*backing)->pin, DBL_POISON, bytes);
    madvise((*backing)->pin, bytes, MADV_DONTNEED); /* device memory is not the process's RSS */
    return CUDA_SUCCESS;
}

CUresult dbl_backing_open(const dbl_file *file, dbl_backing **backing)
{
    return hold(file, dbl_file_open(file), backing);
}

void dbl_backing_drop(dbl_backing *backing)
{
    if (--backing->references > 0)
        return;
    munmap(backing->pin, backing->file.bytes);
    dbl_file_reap(&backing->file);
    free(backing);
}

/* A spare page keeps an overrun from landing in a neighbour. */
uint64_t dbl_alias_shift(size_t bytes)
{
    return (bytes / page_bytes() + 2) * page_bytes();
}

uint64_t dbl_reserve(size_t bytes, size_t alignment)
{
    if (bytes > SIZE_MAX / 4 || alignment > SIZE_MAX / 4)
        return 0;
    size_t kept = 2 * dbl_alias_shift(bytes);
    char *start = mmap(NULL, kept + alignment, PROT_NONE, INACCESSIBLE, -1, 0);
    if (start == MAP_FAILED)
        return 0;
    size_t skipped = alignment ? -(uintptr_t)start % alignment : 0;
    if (skipped > 0)
        munmap(start, skipped);
    if (alignment > skipped)
        munmap(start + skipped + kept, alignment - skipped);
    return (uintptr_t)start + skipped;
}

void dbl_unreserve(dbl_span span)
{
    munmap((void *)span.address, 2 * dbl_alias_shift(span.bytes));
}

dbl_mapping *dbl_map(dbl_kind kind, CUcontext context, dbl_span span, uint64_t alias,
                     dbl_backing *backing)
{
    if (backing && !map_file((void *)alias, span.bytes, dbl_file_open(&backing->file)))
        return NULL;
    dbl_mapping *mapping = dbl_create(kind, sizeof *mapping, context);
    mapping->span = span;
    mapping->alias = (char *)alias;
    mapping->backing = backing;
    mapping->tick = dbl_tick();
    if (backing)
        backing->references++;
    return mapping;
}

void dbl_unmap(dbl_mapping *mapping)
{
    dbl_retire(mapping);
    if (!mapping->backing)
        return;
    if (mmap(mapping->alias, mapping->span.bytes, PROT_NONE, INACCESSIBLE | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        abort();
    dbl_backing_drop(mapping->backing);
}

CUresult dbl_check_idle(dbl_span span)
{
    DBL_RULE(!dbl_queued_work_uses(span), CUDA_ERROR_ILLEGAL_STATE,
             "queued work still uses the memory at %#" PRIx64, span.address);
    return CUDA_SUCCESS;
}

dbl_mapping *dbl_mapping_at(uint64_t address)
{
    static const dbl_kind kinds[] = {DBL_MAPPING, DBL_PINNED, DBL_ALLOCATION};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        DBL_EACH(dbl_mapping, mapping, kinds[i])
    if (address - mapping->span.address < mapping->span.bytes)
        return mapping;
    return NULL;
}

dbl_reservation *dbl_reservation_of(dbl_span span)
{
    DBL_EACH(dbl_reservation, reserved, DBL_RESERVATION)
    if (dbl_contains(reserved->span, span))
        return reserved;
    return NULL;
}

dbl_mapping *dbl_pinned_at(uint64_t host_address)
{
    DBL_EACH(dbl_mapping, mapping, DBL_PINNED)
    if (host_address - (uintptr_t)mapping->alias < mapping->span.bytes)
        return mapping;
    return NULL;
}

const char *dbl_refusal(const dbl_work *work, dbl_span span, unsigned access)
{
    unsigned devices = access & DBL_BY_COPY ? ~0U : 1U << work->context->device;
    for (uint64_t at = span.address; at - span.address < span.bytes;) {
        const dbl_mapping *mapping = dbl_mapping_at(at);
        if (!mapping)
            return "it is not mapped";
        if (work->tick && mapping->tick > work->tick)
            return "it was unmapped under queued work";
        if (work->tick && mapping->awaited)
            return "nothing orders the access after its allocation";
        if (!(mapping->readers & devices))
            return "the device has no access to it";
        if (access & DBL_WRITE && !(mapping->writers & devices))
            return "it is read-only";
        at = mapping->span.address + mapping->span.bytes;
    }
    return NULL;
}

char *dbl_reach(const dbl_work *work, dbl_span span, unsigned access)
{
    const char *refusal = dbl_refusal(work, span, access);
    if (refusal) {
        work->context->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
        dbl_complain("illegal %s of %" PRIu64 " bytes at %#" PRIx64 ": %s",
                     access & DBL_WRITE ? "write" : "read", span.bytes, span.address, refusal);
        return NULL;
    }
    const dbl_mapping *mapping = dbl_mapping_at(span.address);
    return mapping ? mapping->alias + (span.address - mapping->span.address) : NULL;
}
