/* Pinned host memory. Its device address is never its host address. */
#include "driver/context.h"
#include "driver/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* The two addresses of a byte are equal modulo this, so they are equally aligned. */
#define PHASE_BYTES 4096

/* Whether the process has all of the span mapped, and writable if that is asked for. */
static bool host_allows(dbl_span span, bool writing)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        abort();
    uint64_t at = span.address, end = span.address + span.bytes;
    char *line = NULL;
    for (size_t room = 0; at < end && getline(&line, &room, maps) > 0;) {
        char *rest;
        uint64_t low = strtoull(line, &rest, 16), high = strtoull(rest + 1, &rest, 16);
        if (low <= at && at < high && rest[1] == 'r' && (!writing || rest[2] == 'w'))
            at = high;
    }
    free(line);
    fclose(maps);
    return at >= end;
}

static dbl_span host_span(const dbl_mapping *pinned)
{
    return (dbl_span){(uintptr_t)pinned->alias, pinned->span.bytes};
}

static dbl_mapping *pin(dbl_span host, unsigned flags)
{
    dbl_span span = {dbl_reserve(host.bytes + PHASE_BYTES, 0), host.bytes};
    if (!span.address)
        return NULL;
    span.address += host.address % PHASE_BYTES;
    CUcontext context = dbl_current();
    dbl_mapping *pinned = dbl_map(DBL_PINNED, context, span, host.address, NULL);
    pinned->mapped = flags & CU_MEMHOSTREGISTER_DEVICEMAP;
    pinned->readers = flags & CU_MEMHOSTREGISTER_PORTABLE ? ~0U : 1U << context->device;
    pinned->writers = flags & CU_MEMHOSTREGISTER_READ_ONLY ? 0 : pinned->readers;
    return pinned;
}

static CUresult unpin(void *host, bool host_allocated, size_t *bytes)
{
    dbl_mapping *pinned = dbl_pinned_at((uintptr_t)host);
    DBL_RULE(pinned && pinned->alias == host && pinned->host_allocated == host_allocated,
             CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "%p was not pinned in this way", host);
    DBL_RULE(host_allows(host_span(pinned), false), CUDA_ERROR_INVALID_VALUE,
             "%p was unmapped while it was pinned", host);
    DBL_TRY(dbl_check_idle(pinned->span));
    dbl_unmap(pinned);
    *bytes = pinned->span.bytes;
    uint64_t start = pinned->span.address - (uintptr_t)host % PHASE_BYTES;
    dbl_unreserve((dbl_span){start, *bytes + PHASE_BYTES});
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *p, size_t size, unsigned flags)
{
    DBL_ENTER(DBL_NEEDS_NO_CAPTURE);
    dbl_span host = {(uintptr_t)p, size};
    bool read_only = flags & CU_MEMHOSTREGISTER_READ_ONLY;
    DBL_RULE(size > 0 && host_allows(host, false), CUDA_ERROR_INVALID_VALUE,
             "%zu bytes at %p are not host memory", size, p);
    if (!dbl_attribute(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED) ||
        (read_only && !dbl_attribute(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED)))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!read_only && !host_allows(host, true))
        return CUDA_ERROR_INVALID_VALUE;
    DBL_EACH(dbl_mapping, pinned, DBL_PINNED)
    if (dbl_overlap(host_span(pinned), host))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    return pin(host, flags) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemHostUnregister(void *p)
{
    DBL_ENTER(DBL_NEEDS_NO_CAPTURE);
    size_t bytes;
    return unpin(p, false, &bytes);
}

CUresult cuMemHostAlloc(void **pp, size_t size, unsigned flags)
{
    DBL_ENTER(DBL_NEEDS_NO_CAPTURE);
    void *host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (host == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* The flags that matter here have the same values as cuMemHostRegister's. */
    dbl_mapping *pinned = pin((dbl_span){(uintptr_t)host, size}, flags);
    if (!pinned) {
        munmap(host, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pinned->host_allocated = true;
    *pp = memset(host, DBL_POISON, size);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *p)
{
    DBL_ENTER(DBL_NEEDS_NO_CAPTURE);
    size_t bytes;
    DBL_TRY(unpin(p, true, &bytes));
    munmap(p, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *ptr, void *p, unsigned flags)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    const dbl_mapping *pinned = dbl_pinned_at((uintptr_t)p);
    DBL_RULE(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (!pinned || !pinned->mapped || !(pinned->readers & 1U << dbl_current()->device))
        return CUDA_ERROR_INVALID_VALUE;
    *ptr = pinned->span.address + (uint64_t)((char *)p - pinned->alias);
    return CUDA_SUCCESS;
}
