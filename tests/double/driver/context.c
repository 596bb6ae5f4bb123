#include "driver/context.h"

#include "driver/capture.h"
#include "driver/device.h"

enum {
    MAX_DEPTH = 32,
    OVERHEAD_BYTES = 4096
};

static struct CUctx_st contexts[DBL_MAX_DEVICES];
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;

CUcontext dbl_current(void)
{
    return depth > 0 ? stack[depth - 1] : NULL;
}

static CUresult check_alive(CUcontext context)
{
    DBL_RULE((uintptr_t)context - (uintptr_t)contexts < sizeof contexts, CUDA_ERROR_INVALID_CONTEXT,
             "there is no context");
    DBL_RULE(context->retains > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context was released");
    return CUDA_SUCCESS;
}

CUresult dbl_check_current(void)
{
    DBL_TRY(check_alive(dbl_current()));
    return dbl_current()->sticky;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *ctx, CUdevice dev)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    int device;
    DBL_TRY(dbl_device_at(dev, &device));
    CUcontext context = &contexts[device];
    if (context->retains == 0)
        DBL_TRY(dbl_backing_create(DBL_USE_CONTEXT, device, OVERHEAD_BYTES, &context->overhead));
    if (!context->legacy)
        context->legacy = dbl_queue_hidden(context);
    context->device = device;
    context->retains++;
    dbl_create(DBL_CONTEXT, sizeof(dbl_object), context);
    *ctx = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    int device;
    DBL_TRY(dbl_device_at(dev, &device));
    CUcontext context = &contexts[device];
    DBL_TRY(check_alive(context));
    const char *leftover = context->retains == 1 ? dbl_leftover(context) : NULL;
    DBL_RULE(!leftover, CUDA_ERROR_INVALID_CONTEXT, "the last release would destroy a live %s",
             leftover);
    dbl_object *retain = dbl_first(DBL_CONTEXT);
    while (retain->context != context)
        retain = retain->next;
    dbl_retire(retain);
    if (--context->retains == 0)
        dbl_backing_drop(context->overhead);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    int device;
    DBL_TRY(dbl_device_at(dev, &device));
    *flags = 0;
    *active = contexts[device].retains > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_TRY(check_alive(ctx));
    DBL_RULE(depth < MAX_DEPTH, CUDA_ERROR_INVALID_VALUE, "%d pushes have had no pop", depth);
    stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *ctx)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    DBL_RULE(depth > 0, CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
    if (ctx)
        *ctx = dbl_current();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    if (ctx)
        DBL_TRY(check_alive(ctx));
    if (depth > 0)
        depth--;
    if (ctx)
        stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *ctx)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    *ctx = dbl_current();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    DBL_ENTER(DBL_NEEDS_INIT);
    if (!dbl_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = dbl_ordinal_of(dbl_current()->device);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    DBL_ENTER(DBL_NEEDS_CONTEXT);
    CUcontext context = dbl_current();
    for (CUstream stream = dbl_streams(); stream; stream = stream->older)
        if (stream->object.context == context)
            DBL_TRY(dbl_capture_forbid(stream->capture, "a synchronisation"));
    for (CUstream stream = dbl_streams(); stream; stream = stream->older)
        if (stream->object.context == context)
            dbl_finish(dbl_tail(stream));
    return context->sticky;
}
