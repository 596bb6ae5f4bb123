"""Peers that die, stall or are interrupted, each in a real process."""

import os
import signal
import threading
import time
from pathlib import Path

import librefit
import pytest
import torch
from helpers import (
    MIB,
    attempt,
    blank,
    eventually,
    holds,
    mapped_regions,
    model,
    refused,
    step,
    together,
    update,
)
from librefit import PeerError, RefitTimeout

# Through the smallest buckets this takes seconds, so a test can step in halfway.
SHAPES = {"w": (4096, 1024), "frozen": (4,)}
CRAWL = 64
# A second is the promise; the rest is for a loaded machine.
PROMPTLY = 3


def leave_a_child():
    """Fork as a data loader would. The child outlives its parent by a few seconds."""
    if os.fork() == 0:
        time.sleep(2 * PROMPTLY)
        os._exit(0)


def run_trainer(endpoint, pipe, options):
    trainer = model(SHAPES)
    if options.pop("shared", False):
        librefit.share(trainer)
    if "rank" in options:
        top = options["rank"] * len(half := trainer["w"].chunk(2)[options["rank"]])
        mine = librefit.Piece("w", half, shape=SHAPES["w"], offset=(top, 0))
        trainer = [mine, librefit.Piece("frozen", trainer["frozen"])]
    with librefit.Sender(trainer, endpoint, **{"timeout": 20, **options}) as sender:
        serve(pipe, sender.push)


def run_engine(endpoint, pipe, options):
    engine = blank(SHAPES)
    with librefit.Receiver(engine, endpoint, **{"timeout": 20, **options}) as receiver:
        serve(pipe, receiver.pull, receiver)


def serve(pipe, call, receiver=None):
    """Obey the test: "fork", "await torn", or run one update and send what came of it."""

    def watch():
        eventually(lambda: receiver.state == "torn")
        leave_a_child()
        pipe.send("torn")

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    pipe.send("open")
    while order := pipe.recv():
        if order == "fork":
            leave_a_child()
            pipe.send("forked")
            continue
        if order == "await torn":
            threading.Thread(target=watch).start()
        try:
            pipe.send(call())
        except (librefit.RefitError, KeyboardInterrupt) as error:
            pipe.send(error)


def start(rig, function, order="update", **options):
    process, pipe = rig.process(function, options)
    assert pipe.recv() == "open"
    if order:
        pipe.send(order)
    return process, pipe


def signal_when(process, number, condition):
    def act():
        condition()
        os.kill(process.pid, number)
        return time.monotonic()

    return act


def once_torn(receiver):
    return lambda: eventually(lambda: receiver.state == "torn")


def assert_repairs(rig, receiver, engine):
    with rig.sender(model(SHAPES, version=2)) as sender:
        update(sender, receiver)
    assert receiver.state == "ready"
    assert holds(engine, 2)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_sender_killed_mid_update(rig, anywhere, victim):
    engine = blank(SHAPES)
    receiver = rig.receiver(engine)
    ranks = [
        start(rig, run_trainer, "fork", rank=r, world_size=2, bucket_bytes=CRAWL) for r in (0, 1)
    ]
    for _, pipe in ranks:
        assert pipe.recv() == "forked"
        pipe.send("update")
    kill = signal_when(ranks[victim][0], signal.SIGKILL, once_torn(receiver))
    error, killed_at = together(receiver.pull, kill)
    assert time.monotonic() - killed_at < PROMPTLY
    survivor, pipe = ranks[1 - victim]
    for seen in (error, pipe.recv()):
        assert isinstance(seen, PeerError)
        assert f"sender rank {victim} died" in str(seen)
    assert (receiver.state, receiver.version) == ("torn", None)

    pipe.send(None)
    survivor.join()
    assert_repairs(rig, receiver, engine)


def test_a_receiver_killed_mid_update_tears_only_its_own_engine(rig):
    trainer, mate_weights, other_weights = model(SHAPES), blank(SHAPES), blank(SHAPES)
    sender = rig.sender(trainer, receivers=3, bucket_bytes=6 * CRAWL)
    mate = rig.receiver(mate_weights, rank=0, world_size=2)
    other = rig.receiver(other_weights, engine="other")
    process, pipe = start(rig, run_engine, "await torn", rank=1, world_size=2)
    kill = signal_when(process, signal.SIGKILL, pipe.recv)
    pushed, pulled, _, _ = together(sender.push, mate.pull, other.pull, kill)
    for error in (pushed, pulled):
        assert isinstance(error, PeerError)
        assert "receiver rank 1 of engine 'default' died" in str(error)
    assert (mate.state, other.state) == ("torn", "ready")
    assert holds(other_weights, 1)

    sender.close()
    replacement = rig.receiver(blank(SHAPES), rank=1, world_size=2)
    update(rig.sender(model(SHAPES, 2), receivers=3), mate, replacement, other)
    assert holds(mate_weights, 2)


def test_a_killed_receiver_is_named_promptly(rig):
    sender = rig.sender(model(SHAPES), bucket_bytes=CRAWL)
    process, pipe = start(rig, run_engine, "await torn")
    error, killed_at = together(sender.push, signal_when(process, signal.SIGKILL, pipe.recv))
    assert time.monotonic() - killed_at < PROMPTLY
    assert isinstance(error, PeerError)


def test_a_receiver_that_died_between_updates_is_reported_once(rig, route):
    sender = rig.sender(model(SHAPES), route)
    process, _ = start(rig, run_engine)
    sender.push()
    process.kill()
    process.join()
    with pytest.raises(PeerError, match="died"):
        sender.push()
    assert update(sender, rig.receiver(blank(SHAPES)))[0].version == 2


def test_a_receiver_restarted_between_updates_just_catches_up(rig):
    sender = rig.sender(model(SHAPES))
    process, _ = start(rig, run_engine)
    sender.push()
    process.kill()
    process.join()
    engine = blank(SHAPES)
    update(sender, rig.receiver(engine))
    assert holds(engine, 1)


@pytest.mark.parametrize("ending", ["killed", "closed"])
def test_an_idle_receiver_drops_the_mappings_of_a_sender_that_is_gone(rig, ending):
    engine = blank(SHAPES)
    receiver = rig.receiver(engine)
    process, pipe = start(rig, run_trainer, shared=True)
    assert set(receiver.pull().routes) == {"direct"}
    pipe.recv()
    assert mapped_regions() == 2
    process.kill() if ending == "killed" else pipe.send(None)
    eventually(lambda: mapped_regions() == 0)
    assert receiver.version == 1
    process.join()
    assert_repairs(rig, receiver, engine)


def test_a_sender_that_died_before_the_pull_is_just_replaced(rig):
    engine = blank(SHAPES)
    receiver = rig.receiver(engine)
    process, pipe = start(rig, run_trainer)
    receiver.pull()
    pipe.recv()
    process.kill()
    process.join()
    assert_repairs(rig, receiver, engine)


def test_a_waiting_pull_hears_that_the_sender_died(rig):
    receiver = rig.receiver(blank(SHAPES))
    process, _ = start(rig, run_trainer, None)
    error, _ = together(receiver.pull, signal_when(process, signal.SIGKILL, rig.settle))
    assert isinstance(error, PeerError)
    assert receiver.state == "empty"


def test_a_stalled_receiver_is_named_with_its_phase(rig):
    sender = rig.sender(model(SHAPES), bucket_bytes=CRAWL, timeout=1)
    process, pipe = start(rig, run_engine, "await torn")
    stop = signal_when(process, signal.SIGSTOP, lambda: (pipe.recv(), time.sleep(0.1)))
    error, _ = together(sender.push, stop)
    assert isinstance(error, RefitTimeout)
    assert "1 s: receiver rank 0 of engine 'default' stalled while writing" in str(error)
    assert "bucket" in str(error)
    os.kill(process.pid, signal.SIGCONT)
    assert isinstance(pipe.recv(), RefitTimeout)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_stalled_sender_is_named(rig, victim):
    receiver = rig.receiver(blank(SHAPES), timeout=1)
    ranks = [start(rig, run_trainer, rank=r, world_size=2, bucket_bytes=CRAWL) for r in (0, 1)]
    stop = signal_when(ranks[victim][0], signal.SIGSTOP, once_torn(receiver))
    error, _ = together(receiver.pull, stop)
    assert isinstance(error, RefitTimeout)
    assert f"sender rank {victim} is not answering" in str(error)
    assert receiver.state == "torn"


def test_a_slow_receiver_is_not_a_stalled_one(rig):
    sender = rig.sender(model(SHAPES), bucket_bytes=CRAWL, timeout=1.5)
    process, pipe = start(rig, run_engine, "await torn")

    def stutter():
        pipe.recv()
        for _ in range(3):
            os.kill(process.pid, signal.SIGSTOP)
            time.sleep(0.8)
            os.kill(process.pid, signal.SIGCONT)
            time.sleep(0.1)

    report, _ = together(sender.push, stutter)
    assert report.seconds > 1.5


def test_weights_changed_after_a_failed_push_are_never_committed(rig, anywhere, route):
    trainer, engine = model(SHAPES), blank(SHAPES)
    resume = threading.Event()
    resume.set()
    sender = rig.sender(trainer, route, timeout=0.5)
    receiver = rig.receiver(lambda: resume.wait() and engine)
    update(sender, receiver)
    resume.clear()

    def give_up_and_train():
        with pytest.raises(RefitTimeout):
            sender.push()
        step(trainer, 3)
        resume.set()

    error, _ = together(receiver.pull, give_up_and_train)
    assert isinstance(error, librefit.RefitError)
    assert receiver.version == 1
    assert holds(engine, 1)
    update(sender, receiver)
    assert holds(engine, 3)


def test_a_torn_receiver_is_not_repaired_by_skipping(rig):
    engine = blank(SHAPES)
    receiver = rig.receiver(engine)
    process, _ = start(rig, run_trainer, bucket_bytes=CRAWL, skip="frozen")
    together(receiver.pull, signal_when(process, signal.SIGKILL, once_torn(receiver)))
    with rig.sender(model(SHAPES), skip="w") as sender:
        assert "half-written" in refused(sender, receiver)
    assert receiver.state == "torn"
    update(rig.sender(model(SHAPES), skip="frozen"), receiver)


@pytest.mark.parametrize("function", [run_trainer, run_engine])
def test_ctrl_c_interrupts_a_wait_for_the_other_side(rig, function):
    process, pipe = start(rig, function)
    rig.settle()
    os.kill(process.pid, signal.SIGINT)
    assert pipe.poll(PROMPTLY)
    assert isinstance(pipe.recv(), KeyboardInterrupt)


def test_ctrl_c_mid_update_reaches_the_other_side(rig):
    receiver = rig.receiver(blank(SHAPES))
    process, pipe = start(rig, run_trainer, bucket_bytes=CRAWL)
    error, _ = together(receiver.pull, signal_when(process, signal.SIGINT, once_torn(receiver)))
    assert isinstance(pipe.recv(), KeyboardInterrupt)
    assert isinstance(error, PeerError)
    assert "sender rank 0 failed: interrupted" in str(error)


def test_other_signals_do_not_end_a_wait(rig):
    engine = blank(SHAPES)
    receiver = rig.receiver(engine)
    start(rig, run_trainer, bucket_bytes=4096)
    previous = signal.signal(signal.SIGUSR1, lambda *_: None)
    done, main = threading.Event(), threading.get_ident()

    def pester():
        while not done.wait(0.0005):
            signal.pthread_kill(main, signal.SIGUSR1)

    thread = threading.Thread(target=pester)
    thread.start()
    try:
        receiver.pull()
    finally:
        done.set()
        thread.join()
        signal.signal(signal.SIGUSR1, previous)
    assert holds(engine, 1)


@pytest.mark.parametrize("culprit", range(4))
def test_an_error_on_one_rank_reaches_all_with_its_text(rig, culprit):
    shapes, broken = {"w": (8,)}, []

    def source(index, tensors):
        def look():
            if index in broken:
                raise KeyError("the cause")
            return tensors

        return look

    sources = [source(i, model(shapes) if i < 2 else blank(shapes)) for i in range(4)]
    peers = rig.ranks(sources[:2], sources[2:])
    update(*peers)
    broken.append(culprit)
    for index, error in enumerate(attempt(*peers)):
        assert isinstance(error, KeyError if index == culprit else PeerError)
        assert "the cause" in str(error)
    broken.clear()
    assert [report.version for report in update(*peers)] == [2] * 4


def test_a_rank_that_pulls_after_its_mate_has_failed_hears_of_it(rig):
    shapes = {"w": (8,)}
    sender, failing, late = rig.ranks([model(shapes)], [lambda: 1 / 0, blank(shapes)])
    attempt(sender, failing)
    rig.settle()
    with pytest.raises(PeerError, match="ZeroDivisionError"):
        late.pull()


def test_a_failure_that_no_pull_saw_gives_way_to_the_retry(rig):
    trainer = {}
    sender, receiver = rig.sender(trainer), rig.receiver(blank(SHAPES))
    trainer["w"] = None
    rig.settle()
    with pytest.raises(librefit.UsageError):
        sender.push()
    trainer.update(model(SHAPES))
    rig.settle()
    update(receiver, sender)


def test_a_push_that_nobody_pulled_leaves_no_trace(rig):
    engine = blank(SHAPES)
    sender, receiver = rig.sender(model(SHAPES), timeout=0.5), rig.receiver(engine)
    with pytest.raises(RefitTimeout, match="has not called pull"):
        sender.push()
    rig.settle()
    assert receiver.pull(wait=0) is None
    assert update(sender, receiver)[0].version == 1


def test_ranks_stay_in_step_when_one_misses_a_push(rig):
    shapes = {"w": (8,)}
    first, second, receiver = rig.ranks([model(shapes), model(shapes)], [blank(shapes)], timeout=1)
    update(first, second, receiver)
    for early, late in ((first, second), (second, first)):
        for sender in (early, late):
            with pytest.raises(RefitTimeout):
                sender.push()
        rig.settle()
        update(first, second, receiver)


def test_a_forked_child_cannot_use_or_harm_its_parents_peers(rig):
    trainer, engine = {"w": torch.ones(MIB)}, {"w": torch.zeros(MIB)}
    sender, receiver = rig.sender(trainer, "direct"), rig.receiver(engine)
    update(sender, receiver)
    if (child := os.fork()) == 0:
        try:
            sender.push()
        except librefit.UsageError:
            sender.close()
            receiver.close()
            trainer.pop("w").set_()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    engine["w"].zero_()
    update(sender, receiver)
    assert engine["w"].sum() == MIB


def test_a_sender_rank_that_is_replaced_at_once_is_dialled_again(rig):
    engine = blank(SHAPES)
    half = librefit.Piece("w", model(SHAPES)["w"].chunk(2)[0], shape=SHAPES["w"])
    first, receiver = rig.sender([half], rank=0, world_size=2), rig.receiver(engine)
    process, _ = start(rig, run_trainer, rank=1, world_size=2)
    update(first, receiver)
    successor = model(SHAPES)
    successor["w"] = successor["w"].chunk(2)[1]
    pieces = [
        librefit.Piece("w", successor["w"], shape=SHAPES["w"], offset=(len(successor["w"]), 0)),
        librefit.Piece("frozen", successor["frozen"]),
    ]
    process.kill()
    process.join()
    second = rig.sender(pieces, rank=1, world_size=2)
    update(second, first, receiver)
    assert holds(engine, 1)


@pytest.mark.parametrize("failures", [1, 2])
def test_ranks_stay_in_step_when_a_push_fails_before_they_have_met(rig, anywhere, failures):
    shapes = {"w": (8,)}
    trainer = {}
    first, second, receiver = rig.ranks([trainer, trainer], [blank(shapes)])
    trainer["w"] = None
    for sender in (first, second):
        for _ in range(failures):
            with pytest.raises(librefit.UsageError):
                sender.push()
    trainer.update(model(shapes))
    rig.settle()
    for version in (1, 2):
        assert update(first, second, receiver)[0].version == version


def test_a_receiver_that_is_held_up_loses_no_bucket_to_its_mate(rig):
    shapes = {f"w{index}": (512,) for index in range(64)}
    quick, slow = blank(shapes), {}
    sender = rig.sender(model(shapes), bucket_bytes=2048)
    mate = rig.receiver(quick, rank=0, world_size=2)

    def load(tensors):
        eventually(lambda: holds(quick, 1))
        slow.update(tensors)

    update(sender, mate, rig.receiver(None, load=load, rank=1, world_size=2))
    assert slow.keys() == shapes.keys()
    assert holds(slow, 1)


def test_a_source_function_finishes_deferred_work_before_any_rank_is_read(rig, route):
    """Each rank's copy of the other's half is stale until its function has gathered it."""
    shapes, gathering = {"w": (8, 8)}, threading.Barrier(2, timeout=20)
    copies, engine = [model(shapes), model(shapes)], blank(shapes)
    for rank, copy in enumerate(copies):
        if route == "direct":
            librefit.share(copy)
        copy["w"].chunk(2)[rank].copy_(model(shapes, 2)["w"].chunk(2)[rank])

    def flush(rank):
        gathering.wait()
        rig.settle()
        copies[rank]["w"].chunk(2)[1 - rank].copy_(copies[1 - rank]["w"].chunk(2)[1 - rank])
        return copies[rank]

    reports = update(*rig.ranks([lambda: flush(0), lambda: flush(1)], [engine]))
    assert set(reports[0].routes) == {route}
    assert holds(engine, 2)


def test_a_second_push_or_pull_is_refused_while_one_is_open(rig):
    trainer, engine, refusals = model(SHAPES), blank(SHAPES), []

    def look():
        refusals.extend(together(sender.push, receiver.pull))
        return engine

    sender, receiver = rig.sender(trainer), rig.receiver(look)
    update(sender, receiver)
    assert [type(error) for error in refusals] == [librefit.UsageError] * 2
    assert holds(engine, 1)


def test_nothing_is_kept_in_dev_shm(rig, route):
    """A container's /dev/shm is small, and outlives its processes."""

    def in_dev_shm():
        return {line for line in Path("/proc/self/maps").read_text().split() if "/dev/shm" in line}

    before = in_dev_shm()
    update(rig.sender(model(SHAPES), route), rig.receiver(blank(SHAPES)))
    assert mapped_regions() > 0
    assert in_dev_shm() <= before


def run_both_until_torn(endpoint, pipe):
    trainer = model({"w": (1 << 20,)})
    sender = librefit.Sender(trainer, endpoint, bucket_bytes=CRAWL)
    receiver = librefit.Receiver(None, endpoint, load=lambda _: (pipe.send("torn"), pipe.recv()))
    together(sender.push, receiver.pull)


def test_a_crash_loop_leaves_only_its_sockets_and_spares_another_job(rig):
    engine, crashing = blank(SHAPES), rig.endpoint
    rig.endpoint += "-other"
    other = rig.sender(model(SHAPES), "direct"), rig.receiver(engine)
    rig.endpoint = crashing
    for _ in range(50):
        process, pipe = rig.process(run_both_until_torn)
        assert pipe.recv() == "torn"
        process.kill()
        process.join()
    assert [path.is_socket() for path in rig.folder.iterdir()] == [True] * 4
    update(*other)
    assert holds(engine, 1)
