#include "fixture.h"

#include <nccl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    BYTES = 1 << 20
};

TestSuite(nccl, .init = make_machine, .fini = remove_machine, .timeout = 60);

typedef struct rank {
    ncclComm_t comm;
    CUstream stream;
    CUdeviceptr memory;
} rank;

static ncclUniqueId new_id(void)
{
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    return id;
}

static rank join(ncclUniqueId id, int index, int ordinal)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    use_device(ordinal);
    rank joined = {NULL, new_stream(CU_STREAM_NON_BLOCKING), new_memory(BYTES)};
    cr_assert_eq(ncclCommInitRankConfig(&joined.comm, 2, id, index, &config), ncclInProgress);
    return joined;
}

static ncclResult_t outcome(rank of)
{
    ncclResult_t state;
    do
        OK(ncclCommGetAsyncError(of.comm, &state));
    while (state == ncclInProgress);
    return state;
}

static ncclResult_t post(rank by, bool sends, size_t bytes, int peer)
{
    void *buffer = (void *)by.memory;
    return sends ? ncclSend(buffer, bytes, ncclUint8, peer, by.comm, by.stream)
                 : ncclRecv(buffer, bytes, ncclUint8, peer, by.comm, by.stream);
}

static ncclResult_t meet_on_one_gpu(void)
{
    ncclUniqueId id = new_id();
    rank first = join(id, 0, 0);
    setenv("NCCL_HOSTID", "second", 1);
    rank second = join(id, 1, 0);
    cr_assert_eq(outcome(first), outcome(second));
    return outcome(first);
}

Test(nccl, ranks_on_one_gpu_need_different_hosts)
{
    unsetenv("NCCL_HOSTID");
    OK(meet_on_one_gpu());
    cr_assert_eq(meet_on_one_gpu(), ncclInvalidUsage);
}

Test(nccl, versions_must_match)
{
    ncclUniqueId id = new_id();
    rank first = join(id, 0, 0);
    setenv("DOUBLE_NCCL_VERSION", "22703", 1);
    rank second = join(id, 1, 1);
    cr_assert(outcome(first) == ncclInvalidUsage && outcome(second) == ncclInvalidUsage);
}

Test(nccl, work_is_not_queued_until_it_resolves_and_counts_must_match)
{
    ncclUniqueId id = new_id();
    rank first = join(id, 0, 0), second = join(id, 1, 1);
    OK(outcome(first) || outcome(second));
    cr_assert_eq(post(first, true, BYTES, 1), ncclInProgress);
    OK(cuStreamQuery(first.stream));
    BROKEN(post(first, true, BYTES, 1), ncclInvalidArgument, "still in progress");
    cr_assert_eq(post(second, false, BYTES - 1, 0), ncclInProgress);
    OK(outcome(first) || outcome(second));
    while (outcome(first) == ncclSuccess)
        cr_assert_eq(cuStreamQuery(first.stream), CUDA_ERROR_NOT_READY);
    cr_assert(complained_of("met a receive"));
}

static void send_once_and_die(ncclUniqueId id)
{
    rank sender = join(id, 1, 1);
    outcome(sender);
    cuMemsetD8Async(sender.memory, 9, BYTES, sender.stream);
    post(sender, true, BYTES, 0);
    outcome(sender);
    _exit(cuStreamSynchronize(sender.stream));
}

Test(nccl, a_dead_peer_leaves_a_receive_pending_until_abort)
{
    ncclUniqueId id = new_id();
    pid_t child = fork();
    if (child == 0)
        send_once_and_die(id);
    rank receiver = join(id, 0, 0);
    for (int i = 0; i < 2; i++) {
        OK(outcome(receiver));
        cr_assert_eq(post(receiver, false, BYTES, 1), ncclInProgress);
    }
    OK(outcome(receiver));
    cr_assert_eq(waitpid(child, NULL, 0), child);
    for (int i = 0; i < 100; i++)
        cr_assert_eq(cuStreamQuery(receiver.stream), CUDA_ERROR_NOT_READY);
    cr_assert_eq(peek(receiver.memory + BYTES - 1), 9);
    OK(ncclCommAbort(receiver.comm));
    OK(cuStreamSynchronize(receiver.stream));
}
