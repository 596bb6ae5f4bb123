/* The rules for giving work to a stream. */
#ifndef DBL_STREAM_H
#define DBL_STREAM_H

#include "driver/queue.h"

/* Checks a caller's handle, and turns the NULL stream into the current context's legacy one. */
CUresult dbl_stream_find(CUstream handle, CUstream *stream);

/* The same, for work that needs the stream's context to be current. */
CUresult dbl_stream_find_current(CUstream handle, CUstream *stream);

/* Captures the work, or queues it after whatever the legacy stream's rules put first. */
CUresult dbl_submit(CUstream stream, dbl_work work);

#endif
