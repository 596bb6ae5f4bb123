#include "fixture.h"

#include <cudaTypedefs.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(streams, .init = start_driver, .fini = remove_machine, .timeout = 60);

Test(streams, only_the_work_that_is_waited_for_runs)
{
    CUdeviceptr memory = new_memory(2);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuMemsetD8Async(memory, 1, 1, stream));
    CUevent between = event_on(stream);
    OK(cuMemsetD8Async(memory + 1, 2, 1, stream));
    cr_assert_eq(cuEventQuery(between), CUDA_ERROR_NOT_READY);
    cr_assert_eq(peek(memory), POISON);
    OK(cuEventQuery(between));
    cr_assert(peek(memory) == 1 && peek(memory + 1) == POISON);
}

Test(streams, the_legacy_stream_waits_only_for_blocking_streams)
{
    CUdeviceptr memory = new_memory(2);
    unsigned char seen[2];
    OK(cuMemsetD8Async(memory, 1, 1, new_stream(CU_STREAM_DEFAULT)));
    OK(cuMemsetD8Async(memory + 1, 2, 1, new_stream(CU_STREAM_NON_BLOCKING)));
    OK(cuMemcpyDtoH(seen, memory, 2));
    cr_assert(seen[0] == 1 && seen[1] == POISON);
}

Test(streams, a_stall_holds_up_whoever_waits)
{
    CUstream stalled = new_stream(CU_STREAM_NON_BLOCKING);
    CUstream waiting = new_stream(CU_STREAM_NON_BLOCKING);
    OK(double_stall(stalled, 3600));
    OK(cuStreamWaitEvent(waiting, event_on(stalled), 0));
    for (int i = 0; i < 3; i++)
        cr_assert_eq(cuStreamQuery(waiting), CUDA_ERROR_NOT_READY);
}

static void wake(void *descriptor)
{
    eventfd_write(*(int *)descriptor, 1);
}

Test(streams, a_host_function_runs_without_a_wait)
{
    struct pollfd woken = {eventfd(0, 0), POLLIN, 0};
    OK(cuLaunchHostFunc(new_stream(CU_STREAM_NON_BLOCKING), wake, &woken.fd));
    cr_assert_eq(poll(&woken, 1, 30000), 1);
}

Test(streams, contexts_and_handles_are_checked)
{
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    CUdeviceptr memory = new_memory(1);
    use_device(1);
    BROKEN(cuMemsetD8Async(memory, 0, 1, stream), CUDA_ERROR_INVALID_HANDLE, "not the current");
    OK(cuCtxPopCurrent(NULL));
    BROKEN(cuMemAlloc(&memory, 1), CUDA_ERROR_INVALID_CONTEXT, "no context");
    OK(cuStreamDestroy(stream));
    BROKEN(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE, "not a live stream");
}

Test(streams, without_a_log_a_broken_rule_aborts)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        unsetenv("DOUBLE_LOG");
        _exit(cuInit(1));
    }
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

Test(streams, the_version_selects_the_abi)
{
    PFN_cuCtxSynchronize_v2000 synchronise;
    OK(cuGetProcAddress("cuCtxSynchronize", (void **)&synchronise, 2000, 0, NULL));
    OK(synchronise());
    OK(cuGetProcAddress("cuCtxSynchronize", (void **)&synchronise, 13000, 0, NULL));
    BROKEN(synchronise(), CUDA_ERROR_NOT_SUPPORTED, "another ABI");
    OK(cuGetProcAddress("cuMemAlloc_v2", (void **)&synchronise, 3020, 0, NULL));
    cr_assert(!synchronise);
}

Test(streams, an_injected_failure_hits_only_its_call)
{
    CUevent event;
    double_fail("cuEventCreate", 2, 1, CUDA_ERROR_UNKNOWN);
    OK(cuEventCreate(&event, 0));
    cr_assert_eq(cuEventCreate(&event, 0), CUDA_ERROR_UNKNOWN);
    OK(cuEventCreate(&event, 0));
    long live;
    cr_assert_str_eq(double_live(2, &live), "event");
    cr_assert(live == 2 && double_calls("cuEventCreate") == 3);
}

/* Captures a fill on a forked stream and then a copy of that byte, and replays them. */
static unsigned char replay_fork(bool joins_before_the_copy)
{
    CUdeviceptr memory = new_memory(2);
    CUstream origin = new_stream(CU_STREAM_NON_BLOCKING), fork = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    CUgraphExec exec;
    OK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuStreamWaitEvent(fork, event_on(origin), 0));
    OK(cuMemsetD8Async(memory, 7, 1, fork));
    if (joins_before_the_copy)
        OK(cuStreamWaitEvent(origin, event_on(fork), 0));
    OK(cuMemcpyAsync(memory + 1, memory, 1, origin));
    OK(cuStreamWaitEvent(origin, event_on(fork), 0));
    OK(cuStreamEndCapture(origin, &graph));
    OK(cuCtxSynchronize());
    cr_assert_eq(peek(memory), POISON);
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    OK(cuGraphLaunch(exec, origin));
    OK(cuStreamSynchronize(origin));
    cr_assert_eq(peek(memory), 7);
    return peek(memory + 1);
}

Test(streams, a_graph_has_only_the_edges_that_were_captured)
{
    cr_assert_eq(replay_fork(true), 7);
    cr_assert_eq(replay_fork(false), POISON);
}

Test(streams, a_capture_is_spoilt_by_a_wait_an_allocation_or_a_loose_fork)
{
    CUstream origin = new_stream(CU_STREAM_NON_BLOCKING), fork = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr memory = new_memory(1), more;
    CUgraph graph;
    OK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemAlloc(&more, 1));
    BROKEN(cuStreamSynchronize(origin), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "synchronisation");
    cr_assert_eq(cuStreamEndCapture(origin, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

    OK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    BROKEN(cuMemAlloc(&more, 1), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "unsafe");
    cr_assert_eq(cuStreamEndCapture(origin, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

    OK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuStreamWaitEvent(fork, event_on(origin), 0));
    OK(cuMemsetD8Async(memory, 0, 1, fork));
    BROKEN(cuStreamEndCapture(origin, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "not joined");
}
