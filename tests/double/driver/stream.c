#include "driver/stream.h"

#include "double.h"
#include "driver/capture.h"
#include "driver/context.h"

CUresult dbl_stream_find(CUstream handle, CUstream *stream)
{
    if (!handle || handle == CU_STREAM_LEGACY) {
        DBL_TRY(dbl_check_current());
        *stream = dbl_current()->legacy;
        return CUDA_SUCCESS;
    }
    DBL_TRY(dbl_check(handle, DBL_STREAM));
    *stream = handle;
    return handle->object.context->sticky;
}

CUresult dbl_stream_find_current(CUstream handle, CUstream *stream)
{
    DBL_TRY(dbl_stream_find(handle, stream));
    DBL_RULE((*stream)->object.context == dbl_current(), CUDA_ERROR_INVALID_HANDLE,
             "the stream's context is not the current one");
    return CUDA_SUCCESS;
}

static bool is_legacy(CUstream stream)
{
    return stream == stream->object.context->legacy;
}

/* A capture on a blocking stream, which makes the legacy stream unusable, or NULL. */
static dbl_capture *capture_blocking(CUstream stream)
{
    if (!is_legacy(stream))
        return NULL;
    for (CUstream other = dbl_streams(); other; other = other->older)
        if (other->blocking && other->capture && other->object.context == stream->object.context)
            return other->capture;
    return NULL;
}

static CUresult order_against_legacy(CUstream stream)
{
    if (stream->blocking)
        dbl_enqueue_wait(stream, dbl_tail(stream->object.context->legacy));
    if (!is_legacy(stream))
        return CUDA_SUCCESS;
    if (dbl_capture_forbid(capture_blocking(stream), "a use of the legacy stream"))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    for (CUstream other = dbl_streams(); other; other = other->older)
        if (other->blocking && other->object.context == stream->object.context)
            dbl_enqueue_wait(stream, dbl_tail(other));
    return CUDA_SUCCESS;
}

CUresult dbl_submit(CUstream stream, dbl_work work)
{
    if (stream->capture)
        return dbl_capture_add(stream, work);
    DBL_TRY(order_against_legacy(stream));
    dbl_enqueue(stream, work);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    DBL_RULE(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    *stream = dbl_create(DBL_STREAM, sizeof(struct CUstream_st), dbl_current());
    (*stream)->blocking = flags == CU_STREAM_DEFAULT;
    dbl_queue_enlist(*stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_check(stream, DBL_STREAM));
    DBL_TRY(dbl_capture_forbid(stream->capture, "destroying the stream"));
    if (stream->head) /* its work still runs, though nobody can wait for it */
        dbl_enqueue(stream, (dbl_work){.observable = true});
    dbl_retire(stream);
    return stream->object.context->sticky;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *ctx)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_stream_find(stream, &stream));
    *ctx = stream->object.context;
    return CUDA_SUCCESS;
}

static CUresult prepare_to_wait(CUstream stream)
{
    DBL_TRY(dbl_capture_forbid(stream->capture, "a synchronisation or a query"));
    return is_legacy(stream) ? order_against_legacy(stream) : CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_stream_find(stream, &stream));
    bool asked_before = stream->asked_at == stream->queued;
    DBL_TRY(prepare_to_wait(stream));
    stream->asked_at = stream->queued;
    bool done = asked_before ? dbl_advance(dbl_tail(stream)) : dbl_passed(dbl_tail(stream));
    return done ? stream->object.context->sticky : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_stream_find(stream, &stream));
    DBL_TRY(prepare_to_wait(stream));
    dbl_finish(dbl_tail(stream));
    return stream->object.context->sticky;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_stream_find(stream, &stream));
    if (capture_blocking(stream))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = stream->capture ? stream->capture->status : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

static bool run_host_function(const dbl_work *work)
{
    dbl_call_back((CUhostFn)work->words[0], (void *)work->words[1]);
    return true;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn fn, void *data)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    DBL_TRY(dbl_stream_find_current(stream, &stream));
    dbl_work work = {run_host_function, .observable = true,
                     .words = {(uintptr_t)fn, (uintptr_t)data}};
    return dbl_submit(stream, work);
}

CUresult double_stall(CUstream handle, double seconds)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    CUstream stream;
    DBL_TRY(dbl_stream_find(handle, &stream));
    return dbl_submit(stream, (dbl_work){.not_before = dbl_now() + seconds});
}
