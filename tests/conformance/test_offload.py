"""Offloading a trainer's GPU memory, and activations."""

import contextlib
import itertools
from types import SimpleNamespace

import backends
import driver
import librefit
import pytest
import torch
from backends import HOST, gpu, needs_cuda, needs_double
from helpers import MIB
from librefit import RefitError, UsageError
from parts import Holding, Part
from ranks import Rank

KINDS = ("params", "grads", "optimizer")
SMALL = [Part("w", (300, 700), gpu(0)), Part("b", (7,), gpu(0), torch.float32)]
# Mostly gaps, which are checked too, but are quicker to make than random values.
TWO_CHUNKS = [Part(name, (67, 8), gpu(0), torch.int64, strides=(MIB // 8, 1)) for name in "vw"]


@pytest.fixture
def rank(machine):
    with contextlib.closing(Rank()) as rank:
        yield rank


def adopt(rank):
    """Treat all that the rank holds as params."""
    rank.offloader = librefit.Offloader([holding.flat for holding in rank.holdings])


def offload(rank):
    return rank.offloader.offload()


def restore(rank):
    return rank.offloader.restore()


def trainer(rank, parts=SMALL):
    """Hold the parts as params, and others like the first as a grad and as optimizer state."""
    rank.hold([*parts, *(Part(kind, parts[0].shape, parts[0].gpu) for kind in KINDS[1:])])
    *params, grad, moment = (holding.flat for holding in rank.holdings)
    params[0].main_grad = grad
    optimizer = SimpleNamespace(param_groups=[], state={0: {"exp_avg": moment}, 1: {}})
    rank.offloader = librefit.Offloader(params, optimizer)
    rank.fill(1)
    return optimizer


def usage(rank=None):
    return librefit.memory_report()["cpu" if gpu(0) is HOST else f"cuda:{gpu(0)}"]


def test_every_order_of_calls_is_safe_and_addresses_stay(rank):
    trainer(rank)
    offloader, addresses = rank.offloader, [holding.flat.data_ptr() for holding in rank.holdings]
    for version, calls in enumerate(
        itertools.product((offloader.offload, offloader.restore), repeat=6)
    ):
        rank.fill(version)
        for call, kind in zip(calls, KINDS * 2, strict=True):
            call(kind)
        offloader.restore()
        rank.check(version)
    assert [holding.flat.data_ptr() for holding in rank.holdings] == addresses


def test_work_queued_behind_a_stall_is_saved(rank):
    rank.hold(TWO_CHUNKS)
    adopt(rank)
    rank.fill(1, delay=0.1)
    assert offload(rank).bytes >= 132 * MIB
    restore(rank)
    rank.check(1)


def test_discarded_grads_come_back_as_zeros(rank):
    trainer(rank)
    before = librefit.memory_report()["cpu"].pinned
    rank.offloader.offload("grads", discard_grads=True)
    assert librefit.memory_report()["cpu"].pinned == before
    rank.offloader.restore()
    grad = rank.holdings.pop(-2)
    assert not grad.memory.read(grad.flat).any()
    rank.check(1)


def test_push_works_while_offloaded_and_never_sends_stale_pages(job):
    sender, _ = job.pair(SMALL, {})
    job.settle()
    sender.call(adopt)
    for _ in range(2):
        assert list(job.update()[0].routes) == ["direct"]
        job.step()
        sender.call(offload)
        reports = job.attempt()
        sender.call(restore)
        assert list(job.check(reports)[0].routes) == ["bucket"]


@needs_cuda
def test_an_idle_receiver_lets_go_so_the_device_really_gets_the_memory(job):
    sender, _ = job.pair(TWO_CHUNKS, {})
    job.settle()
    sender.call(adopt)
    job.update()
    sender.call(offload)
    sender.call(restore)
    job.update()
    before = sender.call(usage).used
    freed = sender.call(offload).bytes
    assert before - sender.call(usage).used >= 0.9 * freed >= 0.9 * 132 * MIB


@needs_cuda
def test_pinned_memory_has_the_exact_size_and_is_allocated_once(rank):
    rank.hold([Part(f"w{index}", (33, MIB), gpu(0), torch.uint8) for index in range(5)])
    adopt(rank)
    before = librefit.memory_report()["cpu"]
    for _ in range(2):
        offload(rank)
        host, device = librefit.memory_report()["cpu"], usage()
        restore(rank)
        assert host.pinned - before.pinned == device.offloaded == pytest.approx(165 * MIB, 0.001)
        assert device.resident == 0
    if backends.BACKEND == "gpu":  # the double's device memory is host memory too
        assert host.this_process - before.this_process == pytest.approx(165 * MIB, 0.05)


@needs_cuda
def test_state_on_the_host_stays_there_and_late_state_is_found(rank):
    optimizer, count = trainer(rank), torch.tensor(3.0)
    optimizer.state[0]["step"], address = count, count.data_ptr()
    first = offload(rank).bytes
    restore(rank)
    rank.hold([Part("late", (500, 500), gpu(0))])
    rank.fill(2)
    optimizer.state[1]["exp_avg"] = rank.holdings[-1].flat
    assert offload(rank).bytes >= first + 500_000
    restore(rank)
    rank.check(2)
    assert (count.data_ptr(), count.item()) == (address, 3)


@needs_cuda
def test_a_tensor_may_be_freed_while_offloaded(rank):
    rank.hold([Part("large", (128, MIB // 8), gpu(0), torch.int64), *SMALL])
    tensors = [holding.flat for holding in rank.holdings]
    rank.offloader = librefit.Offloader(tensors)
    rank.fill(1)
    offload(rank)
    del tensors[0], rank.holdings[0]
    assert restore(rank).bytes < MIB
    rank.check(1)


def read_first(rank):
    rank.holdings[0].memory.read(rank.holdings[0].flat)


@needs_cuda
def test_touching_an_offloaded_tensor_fails_loudly(job):
    rank = job.rank({"DOUBLE_LOG": "/dev/null"})
    rank.call(Rank.hold, SMALL)
    rank.call(adopt)
    rank.call(offload)
    with pytest.raises(AssertionError, match=r"returned \d+|process died"):
        rank.call(read_first)
    rank.kill()


@needs_cuda
def test_discarded_memory_is_refused_as_a_source(rank, job):
    trainer(rank)
    rank.offloader.offload(discard_grads=True)
    with (
        librefit.Sender(rank.pieces(), job.endpoint) as sender,
        pytest.raises(UsageError, match="'grads' is not mapped"),
    ):
        sender.push()


@needs_cuda
def test_a_graph_captured_before_an_offload_replays_after_the_restore(rank):
    rank.hold(SMALL[:1])
    adopt(rank)
    source, memory = rank.holdings[0], rank.memory(gpu(0))
    output = Holding(source.part, memory)
    memory.begin_capture()
    memory.copy(output.flat, source.flat)
    replay = memory.end_capture()
    for version in (1, 2):
        rank.fill(version)
        offload(rank)
        restore(rank)
        replay()
        output.check(version)


@needs_double
@pytest.mark.parametrize(
    ("function", "nth"),
    [
        *(("cuMemHostRegister", 1), ("cuStreamCreate", 1), ("cuEventCreate", 2)),
        *(("cuMemcpyAsync", 2), ("cuEventSynchronize", 2), ("cuStreamSynchronize", 1)),
    ],
)
@pytest.mark.parametrize("retries", [False, True])
def test_an_offload_that_fails_halfway_loses_nothing(rank, function, nth, retries):
    rank.hold(TWO_CHUNKS)
    adopt(rank)
    rank.fill(1)
    driver.fail(function, nth, driver.OUT_OF_MEMORY)
    with pytest.raises(RefitError, match=function):
        offload(rank)
    if retries:
        offload(rank)
        assert usage().resident == 0
    restore(rank)
    rank.check(1)


@needs_double
def test_a_restore_that_runs_out_of_memory_can_be_retried(rank):
    rank.hold(TWO_CHUNKS)
    adopt(rank)
    rank.fill(1)
    offload(rank)
    driver.fail("cuMemCreate", 2, driver.OUT_OF_MEMORY)
    with pytest.raises(RefitError, match="out of memory on GPU 0"):
        restore(rank)
    assert usage().resident == 0
    restore(rank)
    rank.check(1)


@needs_double
def test_unchanged_state_is_not_copied_out_again(rank):
    trainer(rank)
    offload(rank)
    restore(rank)
    before = driver.calls("cuMemcpyAsync")
    assert rank.offloader.offload("params", unchanged="params").bytes > 0
    assert driver.calls("cuMemcpyAsync") == before
    restore(rank)
    rank.check(1)


@needs_double
def test_grads_that_are_made_anew_reuse_their_pinned_memory(rank):
    trainer(rank)
    pinned = []
    for version in (2, 3, 4):
        del rank.holdings[0].flat.main_grad
        rank.holdings[:] = [each for each in rank.holdings if each.part.name != "grads"]
        assert version == 2 or usage().resident < 2.1 * SMALL[0].nbytes
        rank.hold([Part("grads", SMALL[0].shape, gpu(0))])
        rank.holdings[0].flat.main_grad = rank.holdings[-1].flat
        rank.fill(version)
        offload(rank)
        restore(rank)
        rank.check(version)
        pinned.append(driver.calls("cuMemHostRegister"))
    assert len(set(pinned)) == 1


@needs_cuda
@pytest.mark.parametrize("captured", [False, True], ids=["eager", "captured"])
def test_activations_go_out_and_come_back_in_stream_order(rank, monkeypatch, captured):
    """Each activation passes through one buffer, so a missing wait either way gives wrong bytes."""
    rank.hold([Part(f"a{index}", (100, 700), gpu(0)) for index in range(20)])
    memory, size = rank.memory(gpu(0)), rank.holdings[0].flat.nbytes
    outputs = [Holding(holding.part, memory) for holding in rank.holdings]
    scratch = memory.allocate(size)
    monkeypatch.setattr(torch, "empty_strided", lambda *_, **__: scratch)
    context = librefit.ActivationOffload(4 * MIB, f"cuda:{gpu(0)}", min_bytes=1, prefetch=0)

    def iterate():
        saved = []
        for holding in rank.holdings:
            memory.copy(scratch, holding.flat)
            torch.autograd.graph.increment_version(scratch)
            saved.append(context._pack(scratch))
        for output in reversed(outputs):
            memory.copy(output.flat, context._unpack(saved.pop()))

    run = iterate
    if captured:
        memory.begin_capture()
        iterate()
        run = memory.end_capture()
        assert context.offloaded_bytes == 20 * size
    for version in (1, 2):
        rank.fill(version)
        run()
        for output in outputs:
            output.check(version)
