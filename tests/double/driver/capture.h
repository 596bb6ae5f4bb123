/* Stream capture. Each stream that joins one is a lane, and only events order two lanes. */
#ifndef DBL_CAPTURE_H
#define DBL_CAPTURE_H

#include "driver/queue.h"

#include <pthread.h>

enum {
    DBL_MAX_LANES = 16
};

typedef struct dbl_frontier {
    struct dbl_node *last[DBL_MAX_LANES]; /* in each lane, the last node that is waited for */
} dbl_frontier;

typedef struct dbl_node {
    struct dbl_node *next;
    int lane;
    dbl_frontier after;
    dbl_work work;
    dbl_mark replayed; /* where the latest launch put it */
} dbl_node;

typedef struct dbl_capture {
    struct dbl_capture *older;
    CUstreamCaptureStatus status; /* NONE once it has ended */
    CUstreamCaptureMode mode;
    pthread_t thread;
    int lanes;
    CUstream streams[DBL_MAX_LANES]; /* it began on the first */
    dbl_frontier frontiers[DBL_MAX_LANES];
    dbl_node *first, *last;
} dbl_capture;

struct CUgraph_st {
    dbl_object object;
    const dbl_capture *capture;
};

/* Unless `capture` is NULL, the deed is a broken rule and invalidates it. */
CUresult dbl_capture_forbid(dbl_capture *capture, const char *deed);

/* Applies the calling thread's capture mode to a "potentially unsafe" call. */
CUresult dbl_capture_check_unsafe(void);

CUresult dbl_capture_add(CUstream stream, dbl_work work);
CUresult dbl_capture_frontier(CUstream stream, dbl_frontier *frontier);

/* Makes the stream part of the capture, and its later work wait for the frontier. */
CUresult dbl_capture_join(dbl_capture *capture, CUstream stream, const dbl_frontier *frontier);

#endif
