#include "crew.h"

#include "process.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define GLANCE_MILLISECONDS 20
#define QUIET_SECONDS 0.12     /* longer than any sleep of a rank that has something to do */
#define RESTLESS_SECONDS 3.0   /* after which ranks that run but take no step count as idle */
#define KILL_WATCH_SECONDS 1.2 /* for which the clock is left alone after a kill */
#define MOST_TIMEOUTS 6
#define LONGEST_ORDER_SECONDS 120
#define MISSED_FAILURE_LIFE 11
#define LEFT_A_DESCRIPTOR 3

/* Any other order is the version of an update. */
enum {
    OPEN = -1,
    CLOSE = -2,
    EXIT = -3
};

typedef struct reply {
    outcome outcome;
    double at;
} reply;

static reply obey(rank *self, int64_t order)
{
    reply made = {0};
    if (order == CLOSE)
        rank_close(self);
    else
        made.outcome = order == OPEN ? rank_open(self) : rank_update(self, order);
    made.at = real_now();
    return made;
}

static int serve(const crew *team, int index, int line)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    rank self;
    rank_init(&self, &team->work, index, fault_interrupted);
    long descriptors = process_count(getpid(), DESCRIPTORS);
    fault_enlist(team->board, index);
    for (int64_t order; read(line, &order, sizeof order) == sizeof order && order != EXIT;) {
        reply made = obey(&self, order);
        require(write(line, &made, sizeof made) == sizeof made, "replying");
    }
    rank_free(&self);
    return process_count(getpid(), DESCRIPTORS) == descriptors ? 0 : LEFT_A_DESCRIPTOR;
}

static void spawn(crew *team, int index)
{
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "making a socket pair");
    fflush(stdout);
    pid_t pid = fork();
    require(pid >= 0, "forking");
    if (pid == 0)
        exit(serve(team, index, ends[1]));
    close(ends[1]);
    team->members[index] = (member){.pid = pid, .line = ends[0]};
}

static void reap(member *one)
{
    waitpid(one->pid, &one->wait_status, 0);
    close(one->line);
    one->pid = 0;
    one->awaited = false;
}

void crew_start(crew *team, const job *work)
{
    *team = (crew){.work = *work};
    team->board =
        mmap(NULL, sizeof *team->board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(team->board != MAP_FAILED, "mapping the board");
    job_place(&team->work);
    for (int index = 0; index < job_size(work); index++)
        spawn(team, index);
}

void crew_end(crew *team)
{
    for (member *one = team->members; one < team->members + job_size(&team->work); one++) {
        if (one->pid == 0)
            continue;
        kill(one->pid, SIGKILL);
        reap(one);
    }
    job_clear(&team->work);
    munmap(team->board, sizeof *team->board);
}

bool crew_complain(crew *team, int index, const char *text)
{
    if (!team->complaint[0])
        snprintf(team->complaint, sizeof team->complaint, "rank %d %s", index, text);
    return false;
}

void crew_print(const crew *team, const char *name)
{
    static const char *const states[] = {"empty", "ready", "torn"};
    printf("%s: %s%sat update %ld, after a fault in '%s'\n", name, team->complaint,
           team->complaint[0] ? " " : "", team->version, team->board->struck_in);
    for (int index = 0; index < job_size(&team->work); index++) {
        const member *one = &team->members[index];
        printf("  %d: ", index);
        if (one->pid == 0)
            printf("ended with wait status %#x; ", one->wait_status);
        if (index >= team->work.senders)
            printf("%s %ld; ", states[one->outcome.state], one->outcome.version);
        printf("status %d %s\n", one->outcome.status, one->awaited ? "..." : one->outcome.text);
    }
    fflush(stdout);
}

static void give(crew *team, int index, int64_t order)
{
    member *one = &team->members[index];
    one->awaited = true;
    send(one->line, &order, sizeof order, MSG_NOSIGNAL);
}

static void hear(member *one)
{
    reply heard;
    if (read(one->line, &heard, sizeof heard) != sizeof heard) {
        reap(one);
        return;
    }
    one->outcome = heard.outcome;
    one->returned_at = heard.at;
    one->awaited = false;
}

static void glance(crew *team)
{
    struct pollfd lines[MOST_RANKS];
    int size = job_size(&team->work);
    for (int index = 0; index < size; index++) {
        const member *one = &team->members[index];
        lines[index] = (struct pollfd){one->awaited ? one->line : -1, POLLIN, 0};
    }
    poll(lines, (nfds_t)size, GLANCE_MILLISECONDS);
    for (int index = 0; index < size; index++)
        if (lines[index].revents)
            hear(&team->members[index]);
}

typedef struct lull {
    long moves;
    double since;
} lull;

/* True when no rank has taken a step for a while and none is about to. Then it starts afresh. */
static bool has_lulled(const crew *team, lull *quiet)
{
    double now = real_now();
    if (team->board->moves != quiet->moves || quiet->since == 0)
        *quiet = (lull){team->board->moves, now};
    if (now - quiet->since < QUIET_SECONDS)
        return false;
    bool restless = team->board->stage == STRUCK && now - quiet->since > RESTLESS_SECONDS;
    int size = job_size(&team->work);
    for (int turn = 0; turn < 2 * size && !restless; turn++) /* twice, since work moves about */
        if (!process_is_idle(team->members[turn % size].pid))
            return false;
    quiet->since = now;
    return team->board->moves == quiet->moves;
}

void crew_settle(crew *team)
{
    double start = real_now();
    for (lull quiet = {0}; !has_lulled(team, &quiet) && real_now() - start < LONGEST_ORDER_SECONDS;)
        glance(team);
}

static bool has_struck(const crew *team, fault_kind kind)
{
    return team->board->stage == STRUCK && team->board->fault.kind == kind;
}

static bool may_skip_time(const crew *team)
{
    if (has_struck(team, KILL))
        return real_now() - team->board->struck_at > KILL_WATCH_SECONDS;
    return team->board->stage == STRUCK && !has_struck(team, DELAY);
}

/* -1 if nobody is awaited, but for a rank that is stopped. */
static int first_awaited(const crew *team)
{
    for (int index = 0; index < job_size(&team->work); index++)
        if (team->members[index].awaited &&
            !(has_struck(team, STOP) && index == team->board->fault.victim))
            return index;
    return -1;
}

static bool await_all(crew *team)
{
    fault_board *board = team->board;
    long timeout = (long)team->work.timeout, last_second = board->skipped + MOST_TIMEOUTS * timeout;
    double start = real_now();
    for (lull quiet = {0}; first_awaited(team) >= 0; glance(team)) {
        if (board->skipped > last_second || real_now() - start > LONGEST_ORDER_SECONDS)
            return crew_complain(team, first_awaited(team), "never returned");
        if (may_skip_time(team) && has_lulled(team, &quiet))
            board->skipped += timeout * 3 / 10;
    }
    return true;
}

static bool order_all(crew *team, int64_t order)
{
    for (int index = 0; index < job_size(&team->work); index++)
        if (!team->members[index].awaited)
            give(team, index, order);
    return await_all(team);
}

bool crew_muster(crew *team)
{
    for (int index = 0; index < job_size(&team->work); index++)
        if (team->members[index].pid == 0)
            spawn(team, index);
    if (!order_all(team, OPEN))
        return false;
    /* Time passes between updates: a lost link is dialled again, and a missed failure expires. */
    crew_settle(team);
    team->board->skipped += MISSED_FAILURE_LIFE;
    /* Or rank 0 could find a rank dead before it hears of the replacement, and say so. */
    for (int index = 1; index < team->work.senders; index++)
        give(team, index, team->version + 1);
    crew_settle(team);
    return true;
}

bool crew_close(crew *team, int index)
{
    give(team, index, CLOSE);
    return await_all(team);
}

bool crew_update(crew *team)
{
    return order_all(team, ++team->version);
}

/* A rank's thread may be struck after its call has returned, so the signal is awaited. */
static void release_victim(member *victim, fault_kind kind)
{
    if (victim->pid != 0 && kind == KILL)
        reap(victim);
    if (victim->pid != 0 && kind == STOP) {
        waitid(P_PID, (id_t)victim->pid, &(siginfo_t){0}, WSTOPPED | WEXITED | WNOWAIT);
        kill(victim->pid, SIGCONT);
    }
}

bool crew_update_with(crew *team, fault what, bool *struck)
{
    fault_board *board = team->board;
    board->fault = what;
    board->events = 0;
    board->aborting = false;
    board->struck_at = real_now();
    board->stage = ARMED;
    bool returned = crew_update(team);
    *struck = atomic_exchange(&board->stage, DISARMED) == STRUCK;
    if (!returned || !*struck)
        return returned;
    release_victim(&team->members[what.victim], what.kind);
    if (what.kind != STOP)
        return true;
    board->fault = (fault){.victim = -1, .kind = STOP}; /* the clock may have to move for it too */
    board->stage = STRUCK;
    returned = await_all(team);
    board->stage = DISARMED;
    return returned;
}

bool crew_dismiss(crew *team)
{
    if (!order_all(team, EXIT))
        return false;
    for (int index = 0; index < job_size(&team->work); index++) {
        int status = team->members[index].wait_status;
        if (status != 0)
            return crew_complain(team, index,
                                 WEXITSTATUS(status) == LEFT_A_DESCRIPTOR ? "left a descriptor open"
                                                                          : "did not exit cleanly");
    }
    return true;
}
