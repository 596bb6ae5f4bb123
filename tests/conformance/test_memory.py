"""Allocators, containers, sleep and leaks."""

import ctypes
import errno
import multiprocessing
import struct

import driver
import librefit
import pytest
from backends import gpu, needs_cuda, needs_double, needs_gpu
from helpers import MIB, eventually, open_descriptors
from parts import Part
from ranks import Rank

PIDFD_GETFD = 438


def across_chunks(allocator):
    return [Part("w", (1100, 1024), gpu(0), allocator=allocator)]


def deny_pidfd_getfd(rank, code):
    """As a container's seccomp profile does, for the rest of this process."""
    load_number, if_equal, give = 0x20, 0x15, 0x06
    fail_with, allow = 0x00050000, 0x7FFF0000
    no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    steps = [(load_number, 0, 0, 0), (if_equal, 0, 1, PIDFD_GETFD)]
    steps += [(give, 0, 0, fail_with | code), (give, 0, 0, allow)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    header = struct.pack("HP", len(steps), ctypes.addressof(program))
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong
    assert libc.prctl(no_new_privileges, word(1), word(0), word(0), word(0)) == 0
    if libc.prctl(set_seccomp, word(filter_mode), header) != 0:
        return False
    return libc.syscall(PIDFD_GETFD, 0, 0, 0) == -1 and ctypes.get_errno() == code


@needs_cuda
@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOSYS], ids=errno.errorcode.get)
def test_an_unprivileged_container_is_enough(job, shared, code):
    for ranks, kind in ((job.senders, librefit.Sender), (job.receivers, librefit.Receiver)):
        rank = job.rank({})
        if not rank.call(deny_pidfd_getfd, code):
            pytest.skip("this kernel does not let a process filter its own system calls")
        rank.call(Rank.hold, across_chunks("vmm"))
        if shared and kind is librefit.Sender:
            rank.call(Rank.share)
        rank.call(Rank.open, kind, job.endpoint, {})
        ranks.append(rank)
    assert list(job.update(times=3)[0].routes) == ["direct" if shared else "bucket"]


@needs_cuda
@pytest.mark.parametrize("allocator", ["vmm", "pool"])
def test_memory_that_cannot_be_exported_works_on_both_sides(job, shared, allocator):
    job.pair(across_chunks(allocator), shared=shared)
    assert list(job.update(times=3)[0].routes) == ["direct" if shared else "bucket"]


@needs_gpu
@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_pytorchs_other_allocators_work(job, monkeypatch, shared, setting):
    # PyTorch reads the setting as it is imported, so these ranks cannot be forked.
    monkeypatch.setattr("ranks.spawner", multiprocessing.get_context("spawn"))
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", setting)
    job.pair(across_chunks("torch"), {}, shared=shared)
    assert list(job.update(times=3)[0].routes) == ["direct" if shared else "bucket"]


def fall_asleep(rank, kept_chunks):
    rank.memory(gpu(0)).segments[0].sleep(kept_chunks)


def check_last_is_poison(rank):
    rank.holdings[-1].check(None)


def wake(rank):
    rank.memory(gpu(0)).segments[0].wake()


@needs_cuda
@pytest.mark.parametrize("kept_chunks", [0, 1], ids=["all", "the end"])
@pytest.mark.parametrize("side", ["trainer", "engine", "engine, directly"])
def test_unmapped_memory_is_refused_before_any_write(job, side, kept_chunks):
    parts = [*across_chunks("vmm"), Part("awake", (64,), gpu(0))]
    sender, receiver = job.pair(parts, {}, shared=side == "engine, directly")
    sleeper = sender if side == "trainer" else receiver
    job.update()
    job.step()
    sleeper.call(fall_asleep, kept_chunks)
    pushed, pulled = job.attempt()
    # A sender that refuses by itself may have nobody to tell yet.
    for error in [pushed] if side == "trainer" and pulled is None else [pushed, pulled]:
        assert isinstance(error, librefit.RefitError), error
        assert "asleep" in str(error)
    assert receiver.call(Rank.state) == "ready"
    receiver.call(check_last_is_poison)
    sleeper.call(wake)
    job.update()


def holdings_of_process(rank):
    return driver.live_handles(), open_descriptors()


@needs_double
def test_many_updates_to_two_receivers_in_one_process_hold_no_more(job, shared):
    parts = [Part("w", (64, 64), gpu(0))]
    job.sender(parts, {}, shared=shared, receivers=2)
    for engine in ("main", "draft"):
        job.receiver(parts, engine=engine)
    job.update(times=2)
    before = [rank.call(holdings_of_process) for rank in job.senders + job.receivers[:1]]
    job.update(times=200)
    assert [rank.call(holdings_of_process) for rank in job.senders + job.receivers[:1]] == before


def used_bytes(rank):
    return rank.memory(gpu(0)).context.used_bytes()


@needs_double
@pytest.mark.parametrize("ending", ["closes", "is killed"])
def test_an_idle_receiver_lets_go_of_a_sender_that_has_gone(job, shared, ending):
    receiver = job.receiver(across_chunks("torch"), {})
    job.settle()
    alone = receiver.call(used_bytes)
    sender = job.sender(across_chunks("torch"), {}, shared=shared)
    job.update()
    if ending == "closes":
        sender.call(Rank.close)
    else:
        sender.kill()
    # It may keep a copy table.
    eventually(lambda: receiver.call(used_bytes) - alone <= driver.GRANULE)


@needs_double
def test_buckets_fit_in_a_small_budget(job):
    """Beside the two models there is room for two buckets and three granules: a copy table on each
    side, and the one that receivers map to see whether they can."""
    parts = [Part(f"w{index}", (2048, 1024), gpu(0)) for index in range(4)]
    guards_and_contexts = 64 << 10
    models = 2 * sum(part.nbytes for part in parts) + guards_and_contexts
    capacity = models + 8 * MIB + 3 * driver.GRANULE
    job.pair(parts, {"DOUBLE_CAPACITY": str(capacity)}, bucket_bytes=4 * MIB)
    assert job.update()[0].staging_bytes <= 8 * MIB
