#include "driver/queue.h"

#include "driver/context.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

/* How long the background thread leaves observable work alone. */
#define LATENESS_SECONDS 0.002

static CUstream streams;
static long observable_count;
static bool background_runs;

uint64_t dbl_tick(void)
{
    static uint64_t ticks;
    return ++ticks;
}

CUstream dbl_streams(void)
{
    return streams;
}

void dbl_queue_enlist(CUstream stream)
{
    stream->older = streams;
    streams = stream;
}

CUstream dbl_queue_hidden(CUcontext context)
{
    CUstream stream = dbl_allocate(sizeof *stream);
    stream->object.context = context;
    dbl_queue_enlist(stream);
    return stream;
}

dbl_mark dbl_tail(CUstream stream)
{
    return (dbl_mark){stream, stream->queued};
}

bool dbl_passed(dbl_mark mark)
{
    return !mark.stream || mark.stream->finished >= mark.count;
}

static bool try_work(const dbl_work *work)
{
    if (work->context->sticky != CUDA_SUCCESS)
        return true;
    return dbl_advance(work->after) && dbl_now() >= work->not_before &&
           (!work->run || work->run(work));
}

/* A host function runs without the lock, so `running` keeps other threads off its stream. */
static bool finish_head(CUstream stream)
{
    if (stream->running)
        return false;
    dbl_work *work = stream->head;
    stream->running = true;
    bool done = try_work(work);
    stream->running = false;
    if (!done)
        return false;
    stream->head = work->next;
    stream->finished++;
    observable_count -= work->observable;
    free(work->owned);
    free(work);
    return true;
}

bool dbl_advance(dbl_mark mark)
{
    while (!dbl_passed(mark))
        if (!finish_head(mark.stream))
            return false;
    return true;
}

void dbl_finish(dbl_mark mark)
{
    while (!dbl_advance(mark))
        dbl_pause();
}

static dbl_mark overdue(CUstream stream, double now)
{
    dbl_mark mark = {stream, 0};
    uint64_t count = stream->finished;
    for (const dbl_work *work = stream->head; work; work = work->next) {
        count++;
        if (work->observable && now - work->queued_at >= LATENESS_SECONDS)
            mark.count = count;
    }
    return mark;
}

static void *run_observable_work(void *unused)
{
    DBL_LOCKED;
    while (observable_count > 0) {
        dbl_pause();
        double now = dbl_now();
        for (CUstream stream = streams; stream; stream = stream->older)
            dbl_advance(overdue(stream, now));
    }
    background_runs = false;
    return unused;
}

static void start_background(void)
{
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run_observable_work, NULL) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_detach(thread);
    background_runs = true;
}

void dbl_enqueue(CUstream stream, dbl_work work)
{
    dbl_work *queued = dbl_allocate(sizeof *queued);
    *queued = work;
    queued->next = NULL;
    queued->context = stream->object.context;
    queued->tick = dbl_tick();
    queued->queued_at = dbl_now();
    *(stream->head ? &stream->last->next : &stream->head) = queued;
    stream->last = queued;
    stream->queued++;
    observable_count += work.observable;
    if (work.observable && !background_runs)
        start_background();
}

void dbl_enqueue_wait(CUstream stream, dbl_mark mark)
{
    if (mark.stream != stream && !dbl_passed(mark))
        dbl_enqueue(stream, (dbl_work){.after = mark});
}

bool dbl_queued_work_uses(dbl_span span)
{
    for (CUstream stream = streams; stream; stream = stream->older)
        for (const dbl_work *work = stream->head; work; work = work->next)
            for (int i = 0; i < DBL_WORK_SPANS; i++)
                if (dbl_overlap(work->spans[i], span) && work->context->sticky == CUDA_SUCCESS)
                    return true;
    return false;
}
