"""The network route between GPUs. Two trainer ranks have GPUs 0 and 1, and engines the others."""

import os
import signal
import time

import driver
import librefit
import pytest
from backends import gpu, needs_cuda, needs_double
from layouts import MODEL_BYTES, NO_NCCL, add_engine_rank, add_trainer_rank, trainer_environment
from ranks import Died, Rank
from test_gather import SYSTEM_ERROR, TINY_BUCKET, kill_once_torn

pytestmark = [needs_cuda, pytest.mark.usefixtures("network")]


def add_trainer(job, environment=(), **options):
    for index in range(2):
        add_trainer_rank(job, index, 2, environment, **options)


def add_engine(job, index=0, count=1, environment=(), **options):
    environment = trainer_environment(2 + index, 4) | dict(environment)
    return add_engine_rank(job, index, count, environment, lambda i: gpu(2 + i), **options)


def check_it_crosses(job, transport, times=1):
    report = job.update(times)[0]
    assert set(report.routes) == {"network"}
    assert f"go over {transport}" in report.why


def count_calls(rank, function):
    return driver.calls(function)


def fail_call(rank, function, nth):
    driver.fail(function, nth, SYSTEM_ERROR)


def test_shards_go_straight_to_shards_over_nccl(job):
    add_trainer(job, receivers=2)
    for index in range(2):
        add_engine(job, index, 2)
    check_it_crosses(job, "NCCL", times=3)
    assert job.update()[0].bytes == MODEL_BYTES


@needs_double
def test_one_communicator_outlives_plans(job):
    add_trainer(job)
    receiver = add_engine(job)
    check_it_crosses(job, "NCCL")
    job.senders[0].call(Rank.share)
    check_it_crosses(job, "NCCL", times=2)
    assert receiver.call(count_calls, "ncclCommInitRankConfig") == 1
    assert all(sender.call(count_calls, "ncclSend") > 0 for sender in job.senders)


@pytest.mark.parametrize(
    "environment", [NO_NCCL, pytest.param({"DOUBLE_NCCL_VERSION": "22000"}, marks=needs_double)]
)
def test_tcp_stands_in_for_a_missing_or_different_nccl(job, environment):
    add_trainer(job)
    add_engine(job, environment=environment)
    check_it_crosses(job, "TCP", times=2)


def test_an_engine_on_the_trainers_host_and_one_elsewhere_share_an_update(job):
    add_trainer(job, receivers=2, shared=True)
    add_engine_rank(job, 0, 1, {"REFIT_SHARED_MEMORY": "1"}, engine="near")
    add_engine(job, engine="far")
    routes = job.update(times=2)[0].routes
    assert routes["network"] == routes["direct"] + routes["gather"] == MODEL_BYTES


@needs_double
@pytest.mark.parametrize("function", ["ncclGetUniqueId", "ncclCommInitRankConfig"])
def test_a_receiver_that_cannot_connect_nccl_uses_tcp_at_once(job, function):
    add_trainer(job)
    add_engine(job).call(fail_call, function, 1)
    check_it_crosses(job, "TCP", times=2)


@needs_double
@pytest.mark.parametrize(
    ("side", "function", "nth"),
    [(0, "ncclCommInitRankConfig", 1), (1, "ncclSend", 3), (2, "ncclRecv", 3)],
)
def test_after_nccl_fails_the_next_update_repairs_over_tcp(job, side, function, nth):
    add_trainer(job)
    add_engine(job)
    [*job.senders, *job.receivers][side].call(fail_call, function, nth)
    job.step()
    assert all("NCCL failed" in str(outcome) for outcome in job.attempt())
    assert job.update()[0].routes == {"network": MODEL_BYTES}


def test_one_engines_death_does_not_touch_another(job):
    add_trainer(job, receivers=2, bucket_bytes=TINY_BUCKET)
    doomed, survivor = add_engine(job, engine="a"), add_engine(job, engine="b")
    check_it_crosses(job, "NCCL")
    job.step()
    doomed.call(kill_once_torn, doomed.pid)
    *pushes, death, report = job.attempt()
    assert all(isinstance(error, librefit.PeerError) for error in pushes), pushes
    assert (type(death), report.version) == (Died, job.version)
    survivor.call(Rank.check, job.version)

    job.receivers.remove(doomed)
    add_engine(job, engine="a")
    job.settle()
    time.sleep(0.3)  # a push does not wait for an engine that is still dialling
    check_it_crosses(job, "NCCL")


def test_a_senders_death_is_reported_and_its_successor_repairs(job):
    add_trainer(job, bucket_bytes=TINY_BUCKET)
    receiver = add_engine(job)
    check_it_crosses(job, "NCCL")
    job.step()
    receiver.call(kill_once_torn, job.senders[1].pid)
    push, death, pull = job.attempt()
    assert isinstance(death, Died)
    assert all(isinstance(error, librefit.PeerError) for error in (push, pull)), (push, pull)
    job.senders.pop()
    add_trainer_rank(job, 1, 2)
    check_it_crosses(job, "NCCL")


def test_a_stopped_engine_holds_up_another_only_for_half_the_timeout(job):
    add_trainer(job, receivers=2, bucket_bytes=TINY_BUCKET, timeout=3)
    stopped, other = add_engine(job, engine="a"), add_engine(job, engine="b")
    check_it_crosses(job, "NCCL")
    job.step()
    stopped.call(kill_once_torn, stopped.pid, signal.SIGSTOP)
    pushes = [sender.start(Rank.take_part, job.version) for sender in job.senders]
    late = stopped.start_pull(pushes)
    assert other.start_pull(pushes).result().version == job.version
    assert all(isinstance(push.result(), librefit.RefitTimeout) for push in pushes)
    os.kill(stopped.pid, signal.SIGCONT)
    assert isinstance(late.result(), librefit.RefitError)
    check_it_crosses(job, "NCCL")
