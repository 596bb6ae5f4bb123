/* A job's ranks, each in a process of its own that takes orders from the test.
 *
 * Timeouts are long, so that a loaded machine does not trip them. When a fault has left every rank
 * idle, the library's clock is moved on instead. */
#ifndef FAULTS_CREW_H
#define FAULTS_CREW_H

#include "fault.h"
#include "rank.h"

#include <sys/types.h>

typedef struct member {
    pid_t pid; /* 0 once it has ended */
    int line;
    bool awaited;
    int wait_status;
    outcome outcome; /* of its last order */
    double returned_at;
} member;

typedef struct crew {
    job work;
    fault_board *board;
    member members[MOST_RANKS];
    int64_t version; /* of the last update */
    char complaint[200];
} crew;

/* Starts the processes, but opens no rank. */
void crew_start(crew *team, const job *work);
/* Kills any that are left. */
void crew_end(crew *team);

/* Notes the first complaint, and returns false. So do the functions below when they fail. */
bool crew_complain(crew *team, int index, const char *text);
void crew_print(const crew *team, const char *name);

/* Replaces the dead, opens the ranks that are closed, and waits until they have found each other.
 */
bool crew_muster(crew *team);
bool crew_close(crew *team, int index);

/* Runs the next update on every rank, opening those that are closed. */
bool crew_update(crew *team);
/* The same with a fault. Gives whether it struck. A stopped rank goes on when all others are done.
 */
bool crew_update_with(crew *team, fault what, bool *struck);

/* Has every rank close and exit, and checks that it left no descriptor or, under ASan, memory. */
bool crew_dismiss(crew *team);

/* Returns when no rank has anything left to do. */
void crew_settle(crew *team);

#endif
