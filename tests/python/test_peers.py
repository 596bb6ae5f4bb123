"""Finding one another, versions, states and closing."""

import logging
import os
import select
import socket
import stat
import sys
import time

import librefit
import pytest
from helpers import (
    attempt,
    blank,
    holds,
    mapped_regions,
    model,
    open_descriptors,
    together,
    update,
)
from librefit import MismatchError, RefitTimeout, UsageError

SHAPES = {"w": (16, 16)}


@pytest.mark.parametrize("sender_first", [True, False])
def test_either_side_may_start_first(rig, sender_first):
    engine = blank(SHAPES)
    calls = [lambda: rig.sender(model(SHAPES)).push(), lambda: rig.receiver(engine).pull()]
    early, late = calls if sender_first else reversed(calls)
    reports = together(early, lambda: rig.settle() or late())
    assert [report.version for report in reports] == [1, 1]
    assert holds(engine, 1)


def test_states_and_versions(rig):
    sender, receiver = rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES))
    assert (receiver.state, receiver.version) == ("empty", None)
    for asked, sent in ((None, 1), (70, 70), (None, 71), (0, 0)):
        reports = together(lambda asked=asked: sender.push(version=asked), receiver.pull)
        assert [report.version for report in reports] == [sent, sent]
        assert (receiver.state, receiver.version) == ("ready", sent)
    receiver.invalidate()
    assert (receiver.state, receiver.version) == ("empty", None)


def test_the_report(rig, route):
    for report in update(rig.sender(model(SHAPES), route), rig.receiver(blank(SHAPES))):
        assert (report.bytes, report.routes, report.receivers) == (512, {route: 512}, 1)
        assert report.seconds > 0
        assert (report.staging_bytes > 0) == ("'w'" in report.why) == (route == "bucket")


def test_an_event_loop_can_poll(rig):
    sender, receiver = rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES))
    assert receiver.pull(wait=0) is None
    assert receiver.pull(wait=0.05) is None

    def serve():
        assert select.select([receiver], [], [], 10)[0]
        assert receiver.state == "empty"
        return receiver.pull(wait=0)

    assert not select.select([receiver], [], [], 0)[0]
    assert together(serve, sender.push)[0].version == 1
    assert not select.select([receiver], [], [], 0.05)[0]


def test_one_engine_does_not_wait_for_another(rig):
    sender = rig.sender(model(SHAPES), receivers=2)
    first, second = (rig.receiver(blank(SHAPES), engine=name) for name in "ab")
    report, _ = together(sender.push, lambda: (first.pull(), second.pull()))
    assert report.receivers == 2
    assert first.version == second.version == 1


def test_an_engine_may_leave_between_updates(rig):
    sender = rig.sender(model(SHAPES), receivers=2)
    first, second = (rig.receiver(blank(SHAPES), engine=name) for name in "ab")
    update(sender, first, second)
    second.close()
    assert update(sender, first)[0].receivers == 1


def test_a_push_never_succeeds_with_nobody_there(rig):
    sender = rig.sender(model(SHAPES), timeout=0.5)
    with rig.receiver(blank(SHAPES)) as receiver:
        update(sender, receiver)
    with pytest.raises(RefitTimeout, match="0 of 1 receivers"):
        sender.push()


def test_absent_ranks_are_named(rig):
    sender = rig.sender(model(SHAPES), timeout=0.5)
    for error in attempt(sender, rig.receiver(blank(SHAPES), rank=1, world_size=3)):
        assert isinstance(error, RefitTimeout)
        assert "engine 'default' lacks rank 0, 2" in str(error)


def test_a_duplicate_is_rejected_and_the_absent_rank_named(rig):
    sender = rig.sender(model(SHAPES), receivers=4)
    places = [("a", 0), ("a", 1), ("b", 0), ("b", 0)]
    receivers = [rig.receiver(blank(SHAPES), engine=e, rank=r, world_size=2) for e, r in places]
    errors = attempt(sender, *receivers[2:])
    assert all(isinstance(error, MismatchError) for error in errors)
    assert "two receivers claim rank 0 of engine 'b'" in str(errors[0])
    assert "Absent from it: rank 1" in str(errors[0])


def test_a_duplicate_does_not_disturb_a_whole_engine(rig):
    sender, receiver = rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES))
    update(sender, receiver)
    duplicate = rig.receiver(blank(SHAPES))
    rig.settle()
    assert update(sender, receiver)[0].receivers == 1
    with pytest.raises(MismatchError, match="two receivers"):
        duplicate.pull()


def test_sender_ranks_must_agree(rig):
    first, second, _ = rig.ranks([model(SHAPES), model(SHAPES)], [blank(SHAPES)])
    errors = together(lambda: first.push(3), lambda: second.push(4))
    assert all("version 3 but rank 1 pushed 4" in str(error) for error in errors)
    errors = attempt(first, rig.sender(model(SHAPES), rank=2, world_size=3))
    assert all("world_size is 2 on sender rank 0 but 3" in str(error) for error in errors)


def test_a_live_endpoint_or_a_plain_file_is_never_taken_over(rig):
    with rig.sender(model(SHAPES)) as sender:
        with pytest.raises(UsageError, match="in use"):
            rig.sender(model(SHAPES))
        update(sender, rig.receiver(blank(SHAPES)))
    assert not list(rig.folder.iterdir())
    (rig.folder / "refit").write_text("precious")
    with pytest.raises(UsageError, match="not a socket"):
        rig.sender(model(SHAPES))
    assert (rig.folder / "refit").read_text() == "precious"


def test_a_dead_endpoint_is_reclaimed_and_admits_only_its_owner(rig):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(rig.folder / "refit"))
    update(rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES)))
    assert {stat.S_IMODE(path.stat().st_mode) for path in rig.folder.iterdir()} == {0o600}


def pull_as_another_user(endpoint, pipe):
    os.setuid(65534)
    try:
        librefit.Receiver(blank(SHAPES), endpoint).pull(wait=5)
    except librefit.RefitError as error:
        pipe.send(str(error))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_kept_out_even_by_an_open_socket_file(rig):
    rig.sender(model(SHAPES))
    for path in (rig.folder, *rig.folder.iterdir()):
        path.chmod(0o777)
    assert "admits only the user who owns it" in rig.process(pull_as_another_user)[1].recv()


def test_a_relative_endpoint_in_a_new_folder(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)
    rig.endpoint = "ipc://job é/refit"
    peers = rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES))
    monkeypatch.chdir("/")
    assert update(*peers)[0].version == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"endpoint": "/tmp/refit"}, "ipc://"),
        ({"endpoint": "udp://localhost:1"}, "ipc://"),
        ({"endpoint": "ipc://@abstract"}, "ipc://"),
        ({"endpoint": "ipc:///tmp/" + "x" * 120}, "125 bytes"),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"world_size": 0}, "world_size is 0"),
        ({"world_size": 5000}, "world_size is 5000"),
        ({"timeout": 0}, "timeout is 0"),
        ({"timeout": float("nan")}, "timeout is nan"),
        ({"receivers": -1}, "receivers is -1"),
        ({"bucket_bytes": 8}, "bucket_bytes is 8"),
    ],
)
def test_bad_options_are_named(rig, options, cause):
    with pytest.raises(UsageError, match=cause):
        librefit.Sender(model(SHAPES), **{"endpoint": rig.endpoint, **options})


def test_closing_ends_a_wait_in_another_thread(rig):
    receiver = rig.receiver(blank(SHAPES))

    def second_pull_then_close():
        rig.settle()
        with pytest.raises(UsageError, match="still running"):
            receiver.pull()
        receiver.close()

    error, failure = together(receiver.pull, second_pull_then_close)
    assert failure is None
    assert "closed" in str(error)
    with pytest.raises(UsageError, match="closed"):
        receiver.pull()


def test_nothing_is_left_open(rig, route):
    def census():
        return open_descriptors(), mapped_regions(), len(os.listdir("/proc/self/task"))

    trainer, engine = [model(SHAPES), model(SHAPES)], [blank(SHAPES), blank(SHAPES)]
    if route == "direct":
        librefit.share([source["w"] for source in trainer])
    descriptors, *others = census()
    before = descriptors + (2 if route == "direct" else 0), *others  # the region keeps its leash
    for _ in range(5):
        peers = rig.ranks(trainer, engine)
        for _ in range(20):
            update(*peers)
        for peer in peers:
            peer.close()
    rig.settle()
    assert all(now <= then for now, then in zip(census(), before, strict=True))


def test_the_phases_add_up_and_show_where_the_time_went(rig):
    def slowly(result):
        time.sleep(0.2)
        return result

    trainer = model(SHAPES)
    sender = rig.sender(lambda: slowly(trainer))
    receiver = rig.receiver(blank(SHAPES), load=lambda tensors: slowly(list(tensors)))
    pushed, pulled = together(lambda: sender.push(verify=True), receiver.pull)
    for report in (pushed, pulled):
        assert list(report.phases) == ["describe", "wait", "plan", "transfer", "verify", "commit"]
        assert sum(report.phases.values()) == pytest.approx(report.seconds)
        assert min(report.phases.values()) >= 0
        assert report.phases["transfer"] >= 0.2
        assert report.phases["verify"] > 0
    assert pushed.phases["describe"] >= 0.2


def test_a_log_handler_that_raises_does_not_fail_the_update(rig, caplog, monkeypatch):
    raised = []
    monkeypatch.setattr(sys, "unraisablehook", raised.append)
    monkeypatch.setattr(logging.getLogger("librefit"), "handle", lambda record: 1 / 0)
    caplog.set_level(logging.DEBUG, "librefit")
    update(rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES)))
    assert {each.exc_type for each in raised} == {ZeroDivisionError}
