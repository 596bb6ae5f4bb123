"""Streams, slots and graphs. Two sides in one process could wait on each other's behalf."""

import contextlib
import os
import signal
import threading
import time

import pytest
from backends import HOST, gpu, needs_cuda
from layouts import SMALL_BUCKET
from parts import Part
from ranks import Rank

DELAY = 0.1
SLOW_KERNELS = {"DOUBLE_KERNEL_DELAY_MS": "5"}


def weights(device):
    return [Part("w", (1024, 1024), device)]


@needs_cuda
@pytest.mark.parametrize("engine", ["gpu", "host"])
def test_the_sender_waits_for_the_trainers_stream(job, shared, engine):
    job.sender(weights(gpu(0)), {}, shared=shared)
    job.receiver(weights(gpu(0) if engine == "gpu" else HOST), {})
    job.update()
    for _ in range(3):
        job.step(DELAY)
        job.check(job.attempt())


@needs_cuda
@pytest.mark.parametrize("trainer", ["gpu", "host"])
def test_the_receiver_waits_for_the_engines_stream(job, shared, trainer):
    job.sender(weights(gpu(0) if trainer == "gpu" else HOST), {}, shared=shared)
    receiver = job.receiver(weights(gpu(0)), {})
    job.update()
    for _ in range(3):
        job.step()
        receiver.call(Rank.fill, None, DELAY)
        job.check(job.attempt())


def push_and_overwrite(rank, version):
    report = rank.take_part(version)
    rank.fill(None)
    rank.check(None)
    rank.fill(version)  # for the check that follows every update
    return report


def test_the_trainer_may_write_as_soon_as_push_returns(job, shared):
    job.sender(weights(gpu(0)), {}, shared=shared)
    job.receiver(weights(gpu(0)), {"DOUBLE_KERNEL_DELAY_MS": "50"})
    for _ in range(3):
        job.step()
        job.check(job.attempt(push_and_overwrite))


@contextlib.contextmanager
def stuttering(rank):
    """Keep the rank's process stopped for most of the time."""
    done = threading.Event()

    def stutter():
        while not done.wait(0.002):
            os.kill(rank.pid, signal.SIGSTOP)
            time.sleep(0.01)
            os.kill(rank.pid, signal.SIGCONT)

    thread = threading.Thread(target=stutter)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("slow", ["reader", "packer"])
@pytest.mark.parametrize("way", ["gpu to gpu", "host to gpu", "gpu to host"])
def test_a_slot_changes_hands_only_when_its_user_has_finished(job, way, slow):
    """One of two engines, or the sender, lags over 64 buckets."""
    trainer, engine = (gpu(0) if word == "gpu" else HOST for word in way.split(" to "))
    options = {"receivers": 2, "bucket_bytes": SMALL_BUCKET}
    packer = job.sender(weights(trainer), SLOW_KERNELS if slow == "packer" else {}, **options)
    reader = job.receiver(weights(engine), SLOW_KERNELS if slow == "reader" else {}, engine="first")
    job.receiver(weights(engine), {}, engine="second")
    job.update()
    job.step()
    with stuttering(reader if slow == "reader" else packer):
        reports = job.attempt()
    assert job.check(reports)[0].routes == {"bucket": 2 * weights(HOST)[0].nbytes}


def begin_capturing_a_read(rank):
    holding = rank.holdings[0]
    rank.output = holding.memory.allocate(holding.flat.nbytes)
    holding.memory.begin_capture()
    holding.memory.copy(rank.output, holding.flat)


def end_capture(rank):
    rank.replay = rank.holdings[0].memory.end_capture()


def replay_gives(rank, version):
    holding = rank.holdings[0]
    rank.replay()
    return holding.memory.read(rank.output).equal(holding.image(version))


@needs_cuda
def test_a_graph_captured_before_an_update_reads_the_new_weights(job, shared):
    _, receiver = job.pair(weights(gpu(0)), {}, shared=shared)
    receiver.call(begin_capturing_a_read)
    receiver.call(end_capture)
    for version in (1, 2, 3):
        job.update()
        assert receiver.call(replay_gives, version)


@needs_cuda
def test_an_update_does_not_spoil_another_threads_capture(job, shared):
    job.pair(weights(gpu(0)), shared=shared)
    bystander = job.rank()
    bystander.call(Rank.hold, weights(gpu(0)))
    job.step()
    bystander.call(begin_capturing_a_read)
    reports = job.attempt()
    bystander.call(end_capture)
    job.check(reports)
    assert bystander.call(replay_gives, None)
