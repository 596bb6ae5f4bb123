/* A sender or a receiver. The GIL is held only inside the hooks. */
#ifndef NATIVE_PEER_H
#define NATIVE_PEER_H

#include "native.h"

#include <refit/plugin.h>
#include <refit/sender.h>

typedef struct peer {
    PyObject_HEAD
    refit_sender *sender;
    refit_receiver *receiver;
    bool closing; /* close came during a call, which will finish the job */

    /* As last read from the receiver. The weights outlive it, and so does their state. */
    refit_state state;
    int64_t version;

    /* Set during a push or a pull. */
    PyObject *hooks;
    PyObject *sight; /* what `look` or `next` gave, which keeps the tensors alive */
    refit_piece *pieces;
    PyThreadState *thread;
} peer;

/* hooks.c. Their context is the peer. */
refit_status native_describe(void *context, refit_pieces *pieces, refit_error *error);
bool native_interrupted(void *context);
refit_stream_hook native_stream;
refit_status native_announce(void *context, refit_pieces tensors, bool streams, refit_error *error);
refit_status native_load(void *context, refit_error *error);
refit_stream_next native_next;
refit_log_hook native_log;

/* plan.c: (rows, table, mismatches) */
PyObject *native_plan(const refit_plan *plan, const char *mismatches);

#endif
