/* What a test may call besides the driver's own API. README.md lists the environment variables. */
#ifndef DOUBLE_H
#define DOUBLE_H

#include <cuda.h>

/* Makes `times` calls of a CUDA or NCCL function return `result`, from the `nth` call after this
 * one. A negative result raises that signal instead. Names have no version suffix. */
void double_fail(const char *function, long nth, long times, int result);

/* How often this process has called the function. */
long double_calls(const char *function);

/* Holds up the stream's later work until that many seconds from now. */
CUresult double_stall(CUstream handle, double seconds);

/* Names the kind with this index and counts its live handles. NULL past the last kind. */
const char *double_live(int index, long *count);

#endif
