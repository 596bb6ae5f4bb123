#include "fault.h"

#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* Longer than the library waits for messages that trail a hang-up. */
#define DELAY_MICROSECONDS 350000

const char *const fault_names[FAULT_KINDS] = {
    "kill", "stop", "delay", "abort", "alloc-once", "alloc-always", "call-once", "call-always"};

static fault_board *board;
static int own_index;

void fault_enlist(fault_board *shared, int index)
{
    board = shared;
    own_index = index;
}

double real_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static event counted_by(fault_kind kind)
{
    if (kind <= ABORT)
        return STEP;
    return kind <= ALLOCATION_ALWAYS ? ALLOCATION : SYSTEM_CALL;
}

static bool is_victim(void)
{
    return board && board->stage != DISARMED && board->fault.victim == own_index;
}

static void strike(fault_kind kind, const char *call)
{
    snprintf(board->struck_in, sizeof board->struck_in, "%s", call);
    board->struck_offered = board->offered;
    board->struck_at = real_now();
    if (kind == KILL || kind == STOP)
        raise(kind == KILL ? SIGKILL : SIGSTOP);
    if (kind == DELAY)
        usleep(DELAY_MICROSECONDS);
    board->aborting = kind == ABORT;
}

bool fault_meet(event what, const char *call)
{
    if (!is_victim() || counted_by(board->fault.kind) != what)
        return false;
    fault armed = board->fault;
    if (++board->events != armed.at)
        return board->stage == STRUCK &&
               (armed.kind == ALLOCATION_ALWAYS || armed.kind == CALL_ALWAYS);
    fault_stage expected = ARMED;
    if (!atomic_compare_exchange_strong(&board->stage, &expected, STRUCK))
        return false;
    strike(armed.kind, call);
    return what != STEP;
}

bool fault_is_aborting(void)
{
    return is_victim() && board->aborting && gettid() == getpid();
}

bool fault_interrupted(void *context)
{
    (void)context;
    return is_victim() && atomic_exchange(&board->aborting, false);
}

void fault_note_step(bool is_pulse, bool is_offer)
{
    if (board && !is_pulse)
        board->moves++;
    if (board && is_offer)
        board->offered = true;
}

long fault_skipped_seconds(void)
{
    return board ? board->skipped : 0;
}
