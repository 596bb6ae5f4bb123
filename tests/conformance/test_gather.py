"""The gather route when ranks die or NCCL fails. The engine shares a GPU with trainer rank 0."""

import os
import signal
import threading
import time

import driver
import librefit
import pytest
from backends import BACKEND, needs_cuda, needs_double
from layouts import add_engine_rank, add_trainer_rank, without_peer_access
from ranks import Died, Rank

pytestmark = needs_cuda

SYSTEM_ERROR = 2
TINY_BUCKET = 4096


class Gathering:
    """Three trainer ranks and one engine rank, any of which can be replaced."""

    def __init__(self, job):
        self.job = job

    def add_sender(self, index, environment=()):
        environment = without_peer_access() | dict(environment)
        return add_trainer_rank(self.job, index, 3, environment, bucket_bytes=TINY_BUCKET)

    def add_receiver(self):
        return add_engine_rank(self.job, 0, 1, without_peer_access())

    def start(self, last_environment=()):
        for index in range(3):
            self.add_sender(index, last_environment if index == 2 else ())
        self.add_receiver()
        self.job.settle()

    def replace(self, rank):
        """Put a new process in the place of a dead one."""
        if rank in self.job.receivers:
            self.job.receivers.remove(rank)
            self.add_receiver()
            return
        index = self.job.senders.index(rank)
        self.add_sender(index)
        self.job.senders[index] = self.job.senders.pop()

    def check_it_gathers(self):
        assert self.job.update()[0].routes["gather"] > 0


@pytest.fixture
def gathering(job):
    return Gathering(job)


def check_survivors_blame_a_peer(outcomes):
    assert sum(isinstance(outcome, Died) for outcome in outcomes) == 1, outcomes
    # A real NCCL may notice the death first, and then it is NCCL that is blamed.
    blame = librefit.PeerError if BACKEND == "double" else librefit.RefitError
    for outcome in outcomes:
        assert isinstance(outcome, Died | blame), outcomes
        assert not isinstance(outcome, librefit.RefitTimeout), outcomes


def kill_once_torn(rank, pid, number=signal.SIGKILL):
    def watch():
        while rank.state() != "torn":
            time.sleep(0.0005)
        os.kill(pid, number)

    threading.Thread(target=watch, daemon=True).start()


@pytest.mark.parametrize("role", ["sender", "relay", "receiver"])
def test_a_death_during_gather_is_reported_and_the_next_update_repairs_it(job, gathering, role):
    gathering.start()
    gathering.check_it_gathers()
    (receiver,) = job.receivers
    victim = {"sender": job.senders[2], "relay": job.senders[0], "receiver": receiver}[role]
    job.step()
    receiver.call(kill_once_torn, victim.pid)
    check_survivors_blame_a_peer(job.attempt())
    assert victim is receiver or receiver.call(Rank.state) == "torn"
    gathering.replace(victim)
    assert job.update()[0].routes["gather"] > 0 or BACKEND == "gpu"  # not once NCCL is blamed


def fail(rank, function, nth, result):
    driver.fail(function, nth, result)


@needs_double
@pytest.mark.parametrize("function", ["ncclCommInitRankConfig", "ncclSend"])
def test_a_death_before_nccl_has_connected_is_reported(job, gathering, function):
    gathering.start()
    job.senders[1].call(fail, function, 1, -signal.SIGKILL)
    job.step()
    check_survivors_blame_a_peer(job.attempt())
    gathering.replace(job.senders[1])
    job.update(times=2)


@needs_double
def test_ranks_with_different_nccl_versions_go_through_the_host(job, gathering):
    gathering.start({"DOUBLE_NCCL_VERSION": "22703"})
    report = job.update(times=2)[0]
    assert list(report.routes) == ["bucket"]
    assert "host" in report.why


@needs_double
@pytest.mark.parametrize(
    ("index", "function", "nth"),
    [
        (0, "ncclGetUniqueId", 1),
        (0, "ncclCommInitRankConfig", 1),
        (2, "ncclCommInitRankConfig", 1),
        (1, "ncclCommGetAsyncError", 1),
        (1, "ncclCommGetAsyncError", 40),
        (1, "ncclSend", 1),
        (1, "ncclSend", 9),
        (0, "ncclRecv", 9),
        (0, "ncclGroupEnd", 3),
    ],
)
def test_an_nccl_failure_is_reported_and_the_next_update_works(
    job, gathering, index, function, nth
):
    gathering.start()
    job.senders[index].call(fail, function, nth, SYSTEM_ERROR)
    job.step()
    for error in job.attempt():
        assert isinstance(error, librefit.RefitError), error
        assert "nccl" in str(error).lower()
    job.update(times=2)


def test_an_engine_that_dies_during_gather_does_not_tear_another(job):
    for index in range(2):
        add_trainer_rank(
            job, index, 2, without_peer_access(), receivers=2, bucket_bytes=TINY_BUCKET
        )
    victim, survivor = (add_engine_rank(job, 0, 1, without_peer_access(), engine=n) for n in "ab")
    assert job.update()[-1].routes["gather"] > 0
    job.step()
    victim.call(kill_once_torn, victim.pid)
    *others, pulled = job.attempt()
    check_survivors_blame_a_peer(others)
    assert isinstance(pulled, librefit.Report), pulled
    survivor.call(Rank.check, job.version)
    job.receivers.remove(victim)
    assert job.update()[-1].routes["gather"] > 0


def test_gather_follows_a_change_of_layout(job, gathering):
    gathering.start()
    gathering.check_it_gathers()
    for sender in job.senders[::-1]:
        sender.call(Rank.share)
        gathering.check_it_gathers()


@needs_double
@pytest.mark.parametrize("slow", [0, 1, 3], ids=["relay", "sender", "receiver"])
def test_gather_waits_for_slow_kernels(job, slow):
    def environment(index):
        return without_peer_access() | {"DOUBLE_KERNEL_DELAY_MS": "5" if index == slow else "0"}

    for index in range(3):
        add_trainer_rank(job, index, 3, environment(index), bucket_bytes=32 << 10)
    add_engine_rank(job, 0, 1, environment(3))
    assert job.update(times=2)[0].routes["gather"] > 0
