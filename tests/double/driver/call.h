/* What every entry point shares: one lock, injected failures, and reports of broken rules. */
#ifndef DBL_CALL_H
#define DBL_CALL_H

#include <cuda.h>
#include <stdbool.h>

/* Each includes the ones before it. */
typedef enum dbl_needs {
    DBL_NEEDS_NOTHING,
    DBL_NEEDS_INIT,
    DBL_NEEDS_CONTEXT,
    DBL_NEEDS_NO_CAPTURE /* a call that is "potentially unsafe" during stream capture */
} dbl_needs;

#define DBL_TRY(call)                                                                              \
    do {                                                                                           \
        int dbl_tried = (int)(call);                                                               \
        if (dbl_tried != 0)                                                                        \
            return dbl_tried;                                                                      \
    } while (0)

/* A rule that the caller must keep. The rest of the arguments say how it was broken. */
#define DBL_RULE(condition, result, ...)                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            dbl_complain(__VA_ARGS__);                                                             \
            return result;                                                                         \
        }                                                                                          \
    } while (0)

/* Holds the lock to the end of the block. */
#define DBL_LOCKED __attribute__((cleanup(dbl_leave), unused)) bool dbl_held = dbl_lock()

/* Starts an entry point. */
#define DBL_ENTER(needs)                                                                           \
    DBL_LOCKED;                                                                                    \
    DBL_TRY(dbl_enter(__func__, needs))

bool dbl_lock(void);
void dbl_unlock(void);
void dbl_leave(const bool *held);

/* Lets other threads and processes run for a moment. The caller holds the lock. */
void dbl_pause(void);

int dbl_enter(const char *function, dbl_needs needs);

/* Reports a broken rule, and aborts unless DOUBLE_LOG names a file for it. */
__attribute__((format(printf, 1, 2))) void dbl_complain(const char *format, ...);

/* Runs a host function, with the lock released. */
void dbl_call_back(CUhostFn function, void *data);

double dbl_now(void);

/* Zeroed memory. It aborts if there is none. */
__attribute__((returns_nonnull)) void *dbl_allocate(size_t bytes);

#endif
