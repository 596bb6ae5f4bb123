"""Fail the first call of a driver function, then the second, and so on until none is left."""

import driver
import librefit
import pytest
from backends import HOST, gpu, needs_double
from parts import Part
from ranks import Rank, everywhere

pytestmark = needs_double

# Nothing could be done if a function that releases something were to fail.
FALLIBLE = [
    *("cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess"),
    *("cuMemExportToShareableHandle", "cuMemImportFromShareableHandle"),
    *("cuMemHostRegister", "cuMemHostGetDevicePointer", "cuMemGetAllocationGranularity"),
    *("cuDevicePrimaryCtxRetain", "cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel"),
    *("cuStreamCreate", "cuEventCreate", "cuEventRecord", "cuStreamWaitEvent", "cuMemcpyAsync"),
    *("cuMemGetAddressRange", "cuPointerGetAttribute", "cuEventQuery", "cuStreamQuery"),
]
MOST_CALLS = 6  # a poll may be called any number of times


def arm(rank, function, nth):
    rank.failing_call = driver.calls(function) + nth
    driver.fail(function, nth, driver.OUT_OF_MEMORY)


def disarm(rank, function):
    """Return whether the failure happened."""
    driver.fail(function, 0, 0, times=0)
    return driver.calls(function) >= rank.failing_call


def open_or_retry(rank, kind, endpoint, options):
    try:
        rank.open(kind, endpoint, options)
    except librefit.RefitError:
        rank.open(kind, endpoint, options)


def check_nothing_is_hidden(job, pushed, pulled):
    """The update may have found another way, or failed. It must not have lied or hung."""
    (receiver,) = job.receivers
    for outcome in (pushed, pulled):
        assert isinstance(outcome, librefit.Report | librefit.RefitError | None), outcome
        assert not isinstance(outcome, librefit.RefitTimeout), outcome
    if isinstance(pulled, librefit.Report):
        receiver.call(Rank.check, job.version)
        return
    assert isinstance(pushed, librefit.RefitError), (pushed, pulled)
    if receiver.call(Rank.state) != "torn":
        receiver.call(Rank.check, None)


def fail_once(job, victim, function, nth):
    """Start both peers afresh under the failure. Return whether it happened."""
    everywhere(job.senders + job.receivers, Rank.close_peer)
    job.step()
    victim.call(arm, function, nth)
    job.senders[0].call(open_or_retry, librefit.Sender, job.endpoint, {"bucket_bytes": 4096})
    job.receivers[0].call(open_or_retry, librefit.Receiver, job.endpoint, {})
    outcomes = job.attempt()
    fired = victim.call(disarm, function)
    check_nothing_is_hidden(job, *outcomes)
    if fired:
        job.update()
    return fired


@pytest.mark.parametrize("side", ["sender", "receiver"])
@pytest.mark.parametrize("route", ["direct", "bucket", "host"])
def test_a_failure_is_clean_and_a_retry_works(job, route, side):
    def parts(device):
        return [Part("w", (100, 64), device)]

    trainer = HOST if (route, side) == ("host", "receiver") else gpu(0)
    engine = HOST if (route, side) == ("host", "sender") else gpu(0)
    sender = job.sender(parts(trainer), {}, shared=route == "direct")
    receiver = job.receiver(parts(engine), {})
    job.settle()
    failed = set()
    for function in FALLIBLE:
        for nth in range(1, MOST_CALLS + 1):
            print(f"failing call {nth} of {function}")
            if not fail_once(job, sender if side == "sender" else receiver, function, nth):
                break
            failed.add(function)
    assert {"cuStreamCreate", "cuEventRecord"} <= failed


def share_under_failure(rank, function, nth):
    arm(rank, function, nth)
    try:
        rank.share()
        refused = False
    except librefit.RefitError:
        refused = True
    assert disarm(rank, function) == refused
    return refused


@pytest.mark.parametrize("function", ["cuMemCreate", "cuMemMap", "cuMemcpyAsync"])
def test_a_failed_share_loses_nothing(job, function):
    sender, _ = job.pair([Part(name, (100, 64), gpu(0)) for name in "abc"])
    job.step()
    assert sender.call(share_under_failure, function, 2 if function == "cuMemcpyAsync" else 1)
    job.check(job.attempt())
    sender.call(Rank.share)
    assert list(job.update()[0].routes) == ["direct"]
