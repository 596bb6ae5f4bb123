#include "driver/capture.h"
#include "driver/context.h"
#include "driver/stream.h"

struct CUevent_st {
    dbl_object object;
    dbl_mark mark;
    bool asked;           /* since the last record */
    dbl_capture *capture; /* of the last record, which then has a frontier instead of a mark */
    dbl_frontier frontier;
};

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    DBL_RULE(!(flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)),
             CUDA_ERROR_INVALID_VALUE, "the double lacks the flags %#x", flags);
    *event = dbl_create(DBL_EVENT, sizeof(struct CUevent_st), dbl_current());
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_check(event, DBL_EVENT));
    dbl_retire(event);
    return event->object.context->sticky;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_check(event, DBL_EVENT));
    DBL_TRY(dbl_stream_find(stream, &stream));
    DBL_RULE(event->object.context == stream->object.context, CUDA_ERROR_INVALID_HANDLE,
             "the event and the stream belong to different contexts");
    if (stream->capture)
        DBL_TRY(dbl_capture_frontier(stream, &event->frontier));
    else
        DBL_TRY(dbl_submit(stream, (dbl_work){0}));
    event->capture = stream->capture;
    event->mark = dbl_tail(stream);
    event->asked = false;
    return CUDA_SUCCESS;
}

static CUresult check_waitable(CUevent event)
{
    DBL_TRY(dbl_check(event, DBL_EVENT));
    if (dbl_capture_forbid(event->capture, "waiting on the host for an event recorded"))
        return CUDA_ERROR_CAPTURED_EVENT;
    return event->object.context->sticky;
}

CUresult cuEventQuery(CUevent event)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(check_waitable(event));
    DBL_TRY(dbl_capture_check_unsafe());
    bool asked_before = event->asked;
    event->asked = true;
    bool done = asked_before ? dbl_advance(event->mark) : dbl_passed(event->mark);
    return done ? event->object.context->sticky : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(check_waitable(event));
    DBL_TRY(dbl_capture_check_unsafe());
    dbl_finish(event->mark);
    return event->object.context->sticky;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_RULE(flags == 0, CUDA_ERROR_INVALID_VALUE, "the double lacks the flags %#x", flags);
    DBL_TRY(dbl_check(event, DBL_EVENT));
    DBL_TRY(dbl_stream_find(stream, &stream));
    if (event->capture)
        return dbl_capture_join(event->capture, stream, &event->frontier);
    if (!stream->capture)
        return dbl_submit(stream, (dbl_work){.after = event->mark});
    if (event->mark.stream && dbl_capture_forbid(stream->capture, "a wait for uncaptured work"))
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    return CUDA_SUCCESS;
}
