/* Streams as queues of work that runs only when something waits for it. */
#ifndef DBL_QUEUE_H
#define DBL_QUEUE_H

#include "driver/object.h"

#include <stdint.h>

/* The point in a stream at which `count` items have finished. All zeros has always been passed. */
typedef struct dbl_mark {
    CUstream stream;
    uint64_t count;
} dbl_mark;

typedef struct dbl_span {
    uint64_t address, bytes;
} dbl_span;

enum {
    DBL_WORK_SPANS = 2,
    DBL_WORK_WORDS = 16
};

/* It is copied by value, into a queue or a graph. */
typedef struct dbl_work {
    /* Returns false to be called again later. NULL does nothing. */
    bool (*run)(const struct dbl_work *work);
    dbl_mark after;
    double not_before;
    /* Its effects show without a wait in this process, so a background thread runs it too. */
    bool observable;
    dbl_span spans[DBL_WORK_SPANS]; /* memory that it is known to use */
    void *owned;                    /* freed once it has run */
    uint64_t words[DBL_WORK_WORDS]; /* for `run` */

    /* Set as it is queued. */
    struct dbl_work *next;
    CUcontext context;
    uint64_t tick;
    double queued_at;
} dbl_work;

struct CUstream_st {
    dbl_object object;
    CUstream older;
    bool blocking; /* ordered against the legacy stream */
    bool running;
    dbl_work *head, *last;
    uint64_t queued, finished;
    uint64_t asked_at; /* `queued` at the last query */
    struct dbl_capture *capture;
    int lane; /* in the capture */
};

/* A counter that orders the queueing of work against the mapping of memory. */
uint64_t dbl_tick(void);

/* Every stream that there has been, through `older`. */
CUstream dbl_streams(void);
void dbl_queue_enlist(CUstream stream);

/* A stream that is no handle of the caller's. */
CUstream dbl_queue_hidden(CUcontext context);

/* Queues work, with no regard for the legacy stream or for capture. */
void dbl_enqueue(CUstream stream, dbl_work work);
void dbl_enqueue_wait(CUstream stream, dbl_mark mark);

dbl_mark dbl_tail(CUstream stream);
bool dbl_passed(dbl_mark mark);

/* Runs what the mark depends on, as far as it will go. Returns whether it was passed. */
bool dbl_advance(dbl_mark mark);
void dbl_finish(dbl_mark mark);

bool dbl_queued_work_uses(dbl_span span);

static inline bool dbl_overlap(dbl_span a, dbl_span b)
{
    return a.address < b.address + b.bytes && b.address < a.address + a.bytes;
}

#endif
