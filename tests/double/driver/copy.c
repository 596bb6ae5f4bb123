/* Copies and fills. Each returns as early as CUDA's "API synchronization behavior" allows. */
#include "driver/capture.h"
#include "driver/context.h"
#include "driver/stream.h"

#include <stdlib.h>
#include <string.h>

enum {
    TO,
    FROM
};

typedef enum place {
    ANYWHERE,
    DEVICE,
    HOST
} place;

/* One end of a copy. Pageable memory has a host address, and all other memory a device address. */
typedef struct end {
    uint64_t address;
    bool on_host, pageable;
} end;

static CUresult find_end(dbl_span span, place expected, unsigned access, end *found)
{
    const dbl_mapping *pinned = dbl_pinned_at(span.address);
    const dbl_mapping *mapping = dbl_mapping_at(span.address);
    bool device_address = mapping || dbl_reservation_of((dbl_span){span.address, 1});
    DBL_RULE(expected != (device_address ? HOST : DEVICE), CUDA_ERROR_INVALID_VALUE,
             "%p is not a %s address", (void *)span.address, device_address ? "host" : "device");
    if (pinned)
        span.address += pinned->span.address - (uintptr_t)pinned->alias;
    bool pageable = !pinned && !device_address;
    *found = (end){span.address, !device_address || (mapping && !mapping->backing), pageable};
    dbl_work now = {.context = dbl_current()};
    const char *refusal = pageable ? NULL : dbl_refusal(&now, span, access | DBL_BY_COPY);
    DBL_RULE(!refusal, CUDA_ERROR_INVALID_VALUE, "%zu bytes at %p: %s", (size_t)span.bytes,
             (void *)span.address, refusal);
    return CUDA_SUCCESS;
}

/* An end that has no span is pageable, and its host address is in `words`. */
static char *reach_end(const dbl_work *work, int side)
{
    if (work->spans[side].bytes == 0)
        return (char *)work->words[side];
    return dbl_reach(work, work->spans[side], DBL_BY_COPY | (side == TO ? DBL_WRITE : DBL_READ));
}

static bool run_copy(const dbl_work *work)
{
    char *to = reach_end(work, TO), *from = reach_end(work, FROM);
    if (to && from)
        memmove(to, from, work->words[2]);
    return true;
}

static CUresult submit_copy(CUstream stream, end to, end from, size_t bytes)
{
    dbl_work work = {run_copy, .words = {to.address, from.address, bytes}};
    work.spans[TO] = to.pageable ? (dbl_span){0} : (dbl_span){to.address, bytes};
    work.spans[FROM] = from.pageable ? (dbl_span){0} : (dbl_span){from.address, bytes};
    if (from.pageable) {
        work.owned = memcpy(dbl_allocate(bytes), (void *)from.address, bytes);
        work.words[FROM] = (uintptr_t)work.owned;
    }
    CUresult result = dbl_submit(stream, work);
    if (result != CUDA_SUCCESS)
        free(work.owned);
    return result;
}

/* Even a "synchronous" copy to the device, from the device or from pageable memory, is still
 * queued when it returns. */
static CUresult copy(uint64_t to_address, place to_place, uint64_t from_address, place from_place,
                     size_t bytes, CUstream stream, bool synchronous)
{
    end to, from;
    DBL_TRY(dbl_stream_find_current(stream, &stream));
    if (bytes == 0)
        return CUDA_SUCCESS;
    DBL_TRY(find_end((dbl_span){to_address, bytes}, to_place, DBL_WRITE, &to));
    DBL_TRY(find_end((dbl_span){from_address, bytes}, from_place, DBL_READ, &from));
    if (to.pageable || from.pageable)
        DBL_TRY(dbl_capture_forbid(stream->capture, "a copy of pageable memory"));
    DBL_TRY(submit_copy(stream, to, from, bytes));
    if (to.pageable || (synchronous && (to.on_host || (from.on_host && !from.pageable))))
        dbl_finish(dbl_tail(stream));
    return stream->object.context->sticky;
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t count)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    return copy(dst, ANYWHERE, src, ANYWHERE, count, NULL, true);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t count, CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    return copy(dst, ANYWHERE, src, ANYWHERE, count, stream, false);
}

CUresult cuMemcpyHtoD(CUdeviceptr dst, const void *src, size_t count)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    return copy(dst, DEVICE, (uintptr_t)src, HOST, count, NULL, true);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void *src, size_t count, CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    return copy(dst, DEVICE, (uintptr_t)src, HOST, count, stream, false);
}

CUresult cuMemcpyDtoH(void *dst, CUdeviceptr src, size_t count)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    return copy((uintptr_t)dst, HOST, src, DEVICE, count, NULL, true);
}

CUresult cuMemcpyDtoHAsync(void *dst, CUdeviceptr src, size_t count, CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    return copy((uintptr_t)dst, HOST, src, DEVICE, count, stream, false);
}

CUresult cuMemcpyDtoD(CUdeviceptr dst, CUdeviceptr src, size_t count)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    return copy(dst, DEVICE, src, DEVICE, count, NULL, true);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t count, CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    return copy(dst, DEVICE, src, DEVICE, count, stream, false);
}

static bool run_fill(const dbl_work *work)
{
    char *to = reach_end(work, TO);
    if (to)
        memset(to, (int)work->words[0], work->spans[TO].bytes);
    return true;
}

static CUresult fill(dbl_span span, unsigned char value, CUstream stream)
{
    end to;
    DBL_TRY(dbl_stream_find_current(stream, &stream));
    if (span.bytes == 0)
        return CUDA_SUCCESS;
    DBL_TRY(find_end(span, DEVICE, DBL_WRITE, &to));
    return dbl_submit(stream, (dbl_work){run_fill, .spans = {span}, .words = {value}});
}

CUresult cuMemsetD8(CUdeviceptr dst, unsigned char uc, size_t n)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    return fill((dbl_span){dst, n}, uc, NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char uc, size_t n, CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    return fill((dbl_span){dst, n}, uc, stream);
}
