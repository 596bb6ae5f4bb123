#include "driver/capture.h"

#include "driver/context.h"
#include "driver/stream.h"

static dbl_capture *captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult dbl_capture_forbid(dbl_capture *capture, const char *deed)
{
    if (capture && capture->status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        capture->status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    DBL_RULE(!capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s during stream capture", deed);
    return CUDA_SUCCESS;
}

static bool restricts_this_thread(const dbl_capture *capture)
{
    if (capture->status == CU_STREAM_CAPTURE_STATUS_NONE ||
        thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture->mode;
}

CUresult dbl_capture_check_unsafe(void)
{
    for (dbl_capture *capture = captures; capture; capture = capture->older)
        if (restricts_this_thread(capture))
            return dbl_capture_forbid(capture, "an unsafe call");
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_RULE(*mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE, "unknown mode");
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult dbl_capture_frontier(CUstream stream, dbl_frontier *frontier)
{
    if (stream->capture->status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *frontier = stream->capture->frontiers[stream->lane];
    return CUDA_SUCCESS;
}

CUresult dbl_capture_add(CUstream stream, dbl_work work)
{
    dbl_capture *capture = stream->capture;
    dbl_frontier after;
    DBL_TRY(dbl_capture_frontier(stream, &after));
    dbl_node *node = dbl_allocate(sizeof *node);
    *node = (dbl_node){.lane = stream->lane, .after = after, .work = work};
    node->work.tick = dbl_tick();
    *(capture->first ? &capture->last->next : &capture->first) = node;
    capture->last = capture->frontiers[stream->lane].last[stream->lane] = node;
    return CUDA_SUCCESS;
}

static CUresult add_lane(dbl_capture *capture, CUstream stream)
{
    DBL_RULE(stream != stream->object.context->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
             "the legacy stream cannot be captured");
    DBL_RULE(capture->lanes < DBL_MAX_LANES, CUDA_ERROR_NOT_SUPPORTED,
             "the double captures at most %d streams at once", DBL_MAX_LANES);
    stream->capture = capture;
    stream->lane = capture->lanes++;
    capture->streams[stream->lane] = stream;
    return CUDA_SUCCESS;
}

CUresult dbl_capture_join(dbl_capture *capture, CUstream stream, const dbl_frontier *frontier)
{
    DBL_RULE(capture->status != CU_STREAM_CAPTURE_STATUS_NONE, CUDA_ERROR_INVALID_VALUE,
             "the event was last recorded in a capture that has ended");
    if (!stream->capture)
        DBL_TRY(add_lane(capture, stream));
    if (stream->capture != capture && dbl_capture_forbid(capture, "joining another capture"))
        return CUDA_ERROR_STREAM_CAPTURE_MERGE;
    dbl_node **ours = capture->frontiers[stream->lane].last;
    for (int lane = 0; lane < capture->lanes; lane++) {
        dbl_node *theirs = frontier->last[lane];
        if (theirs && (!ours[lane] || ours[lane]->work.tick < theirs->work.tick))
            ours[lane] = theirs;
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_stream_find(stream, &stream));
    DBL_RULE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    dbl_capture *capture = dbl_allocate(sizeof *capture);
    *capture = (dbl_capture){.older = captures, .mode = mode, .thread = pthread_self()};
    captures = capture;
    DBL_TRY(add_lane(capture, stream));
    capture->status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

static CUresult end_capture(dbl_capture *capture)
{
    bool valid = capture->status == CU_STREAM_CAPTURE_STATUS_ACTIVE, joined = true;
    capture->status = CU_STREAM_CAPTURE_STATUS_NONE;
    for (int lane = 0; lane < capture->lanes; lane++) {
        capture->streams[lane]->capture = NULL;
        joined &= capture->frontiers[0].last[lane] == capture->frontiers[lane].last[lane];
    }
    if (!valid)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    DBL_RULE(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a forked stream was not joined");
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(dbl_stream_find(stream, &stream));
    dbl_capture *capture = stream->capture;
    DBL_RULE(capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    DBL_RULE(stream->lane == 0, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
             "the capture began on another stream");
    DBL_RULE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                 pthread_equal(capture->thread, pthread_self()),
             CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
    *graph = NULL;
    DBL_TRY(end_capture(capture));
    *graph = dbl_create(DBL_GRAPH, sizeof(struct CUgraph_st), stream->object.context);
    (*graph)->capture = capture;
    return CUDA_SUCCESS;
}
