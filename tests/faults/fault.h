/* Faults, and the memory through which a test arms them in its ranks' processes. */
#ifndef FAULTS_FAULT_H
#define FAULTS_FAULT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* What a fault counts. A step is a message or packet, sent or taken, or a copy of weights. */
typedef enum event {
    STEP,
    ALLOCATION,
    SYSTEM_CALL
} event;

typedef enum fault_kind {
    KILL,
    STOP,
    DELAY,
    ABORT, /* the rank's `interrupted` hook ends its call */
    ALLOCATION_ONCE,
    ALLOCATION_ALWAYS,
    CALL_ONCE,
    CALL_ALWAYS,
    FAULT_KINDS
} fault_kind;

extern const char *const fault_names[FAULT_KINDS];

typedef struct fault {
    int victim;
    fault_kind kind;
    int at; /* the event that it strikes, from 1; at 0 it only counts */
} fault;

typedef enum fault_stage {
    DISARMED,
    ARMED,
    STRUCK
} fault_stage;

/* Shared by a test and its ranks. */
typedef struct fault_board {
    fault fault;
    _Atomic fault_stage stage;
    atomic_int events;
    atomic_bool aborting;
    _Atomic double struck_at;
    char struck_in[32];
    atomic_bool offered;        /* rank 0 has come to its offers, so all ranks know one another */
    atomic_bool struck_offered; /* that was so when the fault struck */
    atomic_long moves;          /* steps of all ranks, other than pulses */
    atomic_long skipped;        /* seconds by which the library's clock is ahead */
} fault_board;

/* Makes this process a rank. Until then no fault touches it. */
void fault_enlist(fault_board *shared, int index);

/* Each is called by a wrapper, and says whether the call must fail. */
bool fault_meet(event what, const char *call);
bool fault_is_aborting(void);

void fault_note_step(bool is_pulse, bool is_offer);
long fault_skipped_seconds(void);

/* A `refit_hooks.interrupted`. */
bool fault_interrupted(void *context);

/* Monotonic seconds that are never skipped. */
double real_now(void);

#endif
