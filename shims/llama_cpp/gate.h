/* Keeps requests and updates apart. The server occupies the gate from a request's first decode
 * until no request is running. An update closes the gate, so that new requests wait, and writes
 * once it is unoccupied. Each answer therefore comes from one version. */
#ifndef SHIM_GATE_H
#define SHIM_GATE_H

#include <refit/types.h>

typedef enum gate_outcome {
    GATE_UNCHANGED,
    GATE_UPDATED,
    GATE_TORN
} gate_outcome;

/* For the updater. Returns once the weights may be written, or false after gate_shut_down.
 * Requests that are still running after `patience` seconds are refused their next decode. */
bool gate_close(double patience);
void gate_open(gate_outcome outcome);

/* For HTTP threads. Waits for an update that is under way. */
void gate_await_opening(void);

/* For the thread that decodes. Waits for an update unless the gate is already occupied. False
 * means that the weights must not be used. Either way, gate_leave must follow in time. */
bool gate_enter(void);
void gate_leave(void);

/* Counts the updates that have written. It does not change while the gate is occupied. */
int64_t gate_generation(void);
bool gate_is_torn(void);

void gate_shut_down(void);
bool gate_is_shut_down(void);

#endif
