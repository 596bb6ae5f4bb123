#include "children.h"

#include <errno.h>
#include <signal.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_LIFE_SECONDS 120

typedef struct board {
    atomic_bool has_failed;
    refit_error error;
    alignas(max_align_t) char state[];
} board;

refit_status explain(refit_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return REFIT_SYSTEM;
}

static bool is_first_failure(board *shared)
{
    return !atomic_exchange(&shared->has_failed, true);
}

static _Noreturn void be_child(child_job *job, int index, board *shared)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(LONGEST_LIFE_SECONDS);
    refit_error error;
    if (job(shared->state, index, &error) == REFIT_OK || !is_first_failure(shared))
        _exit(EXIT_SUCCESS);
    shared->error = error;
    _exit(EXIT_FAILURE);
}

static void explain_end(int status, refit_error *error)
{
    if (!WIFSIGNALED(status))
        explain(error, "the trial ended with status %d", WEXITSTATUS(status));
    else if (WTERMSIG(status) == SIGALRM)
        explain(error, "the trial hung for %d s", LONGEST_LIFE_SECONDS);
    else
        explain(error, "the trial was ended by a signal: %s", strsignal(WTERMSIG(status)));
}

/* Returns at the first child that fails. Those that have ended are zeroed. */
static void await_children(pid_t *children, int count, board *shared)
{
    for (int left = count, status = 0; left > 0 && status == 0;) {
        pid_t ended = wait(&status);
        if (ended < 0)
            return;
        for (int index = 0; index < count; index++) {
            left -= children[index] == ended;
            children[index] = children[index] == ended ? 0 : children[index];
        }
        /* A peer may see a crash before we do, but the crash is the cause. */
        if (status != 0 && (is_first_failure(shared) || WIFSIGNALED(status)))
            explain_end(status, &shared->error);
    }
}

static void supervise(child_job *job, int count, board *shared)
{
    pid_t children[MOST_CHILDREN] = {0};
    int started = 0;
    signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, there would be no status to wait for */
    fflush(stdout);
    for (; started < count && (children[started] = fork()) >= 0; started++)
        if (children[started] == 0)
            be_child(job, started, shared);
    if (started == count)
        await_children(children, count, shared);
    else if (is_first_failure(shared))
        explain(&shared->error, "starting a process: %s", strerror(errno));
    for (int index = 0; index < started; index++)
        if (children[index] > 0 && kill(children[index], SIGKILL) == 0)
            waitpid(children[index], NULL, 0);
}

bool run_children(child_job *job, int count, void *state, size_t size, refit_error *error)
{
    board *shared = mmap(NULL, sizeof *shared + size, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        explain(error, "mapping shared memory: %s", strerror(errno));
        return false;
    }
    memcpy(shared->state, state, size);
    supervise(job, count, shared);
    memcpy(state, shared->state, size);
    bool succeeded = !shared->has_failed;
    if (!succeeded)
        *error = shared->error;
    munmap(shared, sizeof *shared + size);
    return succeeded;
}
