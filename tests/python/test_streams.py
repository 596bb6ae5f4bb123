"""Streams: whole tensors, made one at a time."""

import os
import random
import signal
import threading
import weakref

import librefit
import pytest
import torch
from helpers import MIB, blank, exact, holds, model, poisoned, together, untouched, values
from librefit import Delivery, MismatchError, PeerError, Piece, RefitError, Report, UsageError

SHAPES = {"z": (300, 700), "a": (7,), "scalar": (), "empty": (0, 4), "m": (90, 33)}


def stream(shapes=SHAPES, version=1, dtype=torch.bfloat16):
    """Each tensor is spoiled as soon as the next is asked for, as a reused buffer would be."""
    for name, shape in shapes.items():
        tensor = values(name, shape, version, dtype)
        yield name, tensor
        tensor.fill_(-1)


def senders(rig, count=1, **options):
    return [rig.sender(None, rank=rank, world_size=count, **options) for rank in range(count)]


def attempt(streams, receivers, **options):
    """`streams` maps each sender to its stream."""
    pushes = (lambda s=s, t=t: s.push(tensors=t, **options) for s, t in streams.items())
    return together(*pushes, *(lambda r=r: r.pull(wait=30) for r in receivers))


def update(streams, receivers, **options):
    reports = attempt(streams, receivers, **options)
    assert all(isinstance(report, Report) for report in reports), reports
    return reports


def columns(tensors, shapes, rank, count):
    """Make one of `count` column shards of each tensor, and return their pieces."""
    pieces = []
    for name, shape in shapes.items():
        begin, end = (shape[1] * each // count for each in (rank, rank + 1))
        tensors[name, begin, end] = view = poisoned((end - begin, shape[0])).t()
        pieces.append(Piece(name, view, shape=shape, offset=(0, begin)))
    return pieces


@pytest.mark.parametrize("seed", range(25))
def test_any_streams_into_any_engines(rig, anywhere, seed):
    pick = random.Random(seed)
    shapes = {
        f"w{i}": (pick.randint(1, 60), pick.randint(1, 60)) for i in range(pick.randint(1, 15))
    }
    shards, delivered, receivers = {}, [], []
    for engine in range(pick.randint(1, 2)):
        count = pick.randint(1, 3)
        for rank in range(count):
            wanted = [
                Delivery(n, s, torch.float16) for n, s in shapes.items() if pick.random() < 0.3
            ]
            place = {"engine": engine, "rank": rank, "world_size": count, "load": delivered.extend}
            receivers.append(
                rig.receiver(
                    columns(shards.setdefault((engine, rank), {}), shapes, rank, count) + wanted,
                    **place,
                )
            )
    trainer = senders(
        rig, pick.randint(1, 3), receivers=len(receivers), bucket_bytes=pick.choice([64, 3000, MIB])
    )
    alike = pick.random() < 0.5
    owners = {
        name: pick.sample(trainer, len(trainer) if alike else pick.randint(1, len(trainer)))
        for name in shapes
    }
    for version in (1, 2, 3):
        order = pick.sample(list(shapes), len(shapes))
        parts = {s: {n: shapes[n] for n in order if s in owners[n]} for s in trainer}
        delivered.clear()
        reports = update(
            {s: stream(part, version, torch.float32) for s, part in parts.items()},
            receivers,
            verify=version == 2,
        )
        whole = model(shapes, version, torch.float32)
        held = [
            (view, whole[name][:, a:b])
            for rank in shards.values()
            for (name, a, b), view in rank.items()
        ]
        held += [(tensor, whole[name]) for name, tensor in delivered]
        assert all(exact(got, source.to(got.dtype)) for got, source in held)
        assert reports[0].routes == {anywhere: sum(got.nbytes for got, _ in held)}


def test_ranks_that_give_the_same_tensors_take_turns_to_be_read(rig):
    engine, trainer = blank(SHAPES), senders(rig, 2)
    receivers = [rig.receiver(engine)]
    for version in (1, 2):
        reports = update({s: stream(version=version) for s in trainer}, receivers)
        assert holds(engine, version)
        assert reports[0].bytes == sum(tensor.nbytes for tensor in engine.values())
    assert sorted(report.staging_bytes > 0 for report in reports[:2]) == [False, True]

    def apart():
        return {trainer[0]: stream({"z": SHAPES["z"]}, 3), trainer[1]: stream(SHAPES, 3)}

    assert "push again" in str(attempt(apart(), receivers)[0])
    update(apart(), receivers)
    assert holds(engine, 3)


def test_ranks_whose_streams_meet_in_collectives_do_not_deadlock(rig):
    shapes, barrier = {f"w{i}": (40 + i, 50) for i in range(20)}, threading.Barrier(3, timeout=20)

    def collective():
        for item in stream(shapes):
            barrier.wait()
            yield item

    got = [{}, {}]
    receivers = [rig.receiver(None, load=each.update, engine=id(each)) for each in got]
    trainer = senders(rig, 3, receivers=2, bucket_bytes=6000)
    for _ in range(2):
        update({sender: collective() for sender in trainer}, receivers)
        assert all(list(each) == list(shapes) and holds(each, 1) for each in got)
    assert receivers[0].offered is None


def test_memory_is_the_staging_and_one_tensor(rig):
    shapes, alive = {f"w{i}": (512, 1024) for i in range(12)}, []

    def watched():
        for name, shape in shapes.items():
            assert not any(tensor() is not None for tensor in alive)
            item = [(name, values(name, shape))]
            alive.append(weakref.ref(item[0][1]))
            yield item.pop()

    (sender,), engine = senders(rig, bucket_bytes=MIB // 4), blank(shapes)
    assert update({sender: watched()}, [rig.receiver(engine)])[0].staging_bytes == MIB // 2
    assert holds(engine, 1)


@pytest.mark.parametrize(
    ("change", "text", "state"),
    [
        (lambda items: [("typo", items[0][1]), *items], "typo", "empty"),
        (lambda items: [("z", items[0][1].t()), *items[1:]], "shape [700, 300] in the", "empty"),
        (lambda items: [("z", items[0][1].int()), *items[1:]], "i32 in the trainer", "empty"),
        (lambda items: [], "Held by the engine but not sent", "empty"),
        (lambda items: items[:-1], "m [90, 33]", "torn"),
        (lambda items: [*items, items[1]], "gave 'a' twice", "torn"),
    ],
)
def test_a_mismatch_is_named_the_stream_is_drained_and_the_next_repairs(rig, change, text, state):
    engine, (sender,) = blank(SHAPES), senders(rig)
    receivers, items = [rig.receiver(engine)], iter(change(list(model(SHAPES).items())))
    for error in attempt({sender: items}, receivers):
        assert isinstance(error, MismatchError)
        assert text in str(error)
    assert next(items, None) is None
    assert receivers[0].state == state
    assert state == "torn" or untouched(*engine.values())
    update({sender: stream(version=2)}, receivers)
    assert holds(engine, 2)


def test_an_engine_that_holds_only_part_of_a_tensor_is_refused_but_others_are_not(rig):
    engine, (sender,) = blank({"w": (8, 8)}), senders(rig, receivers=2)
    half = rig.receiver(columns({}, {"w": (8, 8)}, 0, 2), engine="half")
    outcomes = attempt({sender: stream({"w": (8, 8)})}, [half, rig.receiver(engine)])
    assert "hold only part" in str(outcomes[0])
    assert isinstance(outcomes[2], Report)
    assert holds(engine, 1)


@pytest.mark.parametrize("item", ["w", ("w", 3), ("w", torch.empty(3, device="meta"))])
def test_a_bad_item_is_refused_and_the_rest_drained(rig, item):
    items, (sender,) = iter([item, *stream()]), senders(rig)
    ours, theirs = attempt({sender: items}, [rig.receiver(blank(SHAPES))])
    assert (type(ours), type(theirs)) == (UsageError, PeerError)
    assert next(items, None) is None


def test_an_exception_in_the_stream_is_raised_and_told(rig):
    def failing():
        yield from stream({"z": SHAPES["z"]})
        raise KeyError("lost layer")

    (sender,), receiver = senders(rig, bucket_bytes=4096), rig.receiver(blank(SHAPES))
    ours, theirs = attempt({sender: failing()}, [receiver])
    assert isinstance(ours, KeyError)
    assert "lost layer" in str(theirs)
    assert receiver.state == "torn"


def test_skipped_names_and_ties(rig):
    tied, weight, (sender,) = poisoned((50, 8)), values("embed", (50, 8)), senders(rig, skip="mtp*")
    receivers = [rig.receiver({"embed": tied, "head": tied, "mtp": poisoned((2,))}, skip="rope")]
    update({sender: {"head": weight * 2, "rope": weight, "mtp.w": weight}}, receivers)
    assert exact(tied, weight * 2)
    assert update({sender: {"embed": weight, "head": weight.clone()}}, receivers)[0].bytes == 800
    assert exact(tied, weight)
    error = attempt({sender: {"embed": weight, "head": -weight}}, receivers)[0]
    assert "embed and head are tied in the engine" in str(error)


def test_a_loader_must_read_a_stream_to_its_end(rig):
    destination = [Delivery("z", SHAPES["z"], torch.bfloat16), Piece("a", poisoned((7,)))]
    receiver, (sender,) = rig.receiver(destination, load=next), senders(rig)
    errors = attempt({sender: stream({"z": SHAPES["z"], "a": (7,)})}, [receiver])
    assert "before the end of the stream" in str(errors[1])
    assert receiver.state == "torn"


def test_one_receiver_takes_pieces_and_streams_in_turn(rig):
    got = {}
    receiver = rig.receiver(None, load=got.update)
    for version, source in enumerate([None, model(SHAPES, 2), None], 1):
        with rig.sender(source) as sender:
            update({sender: stream(version=version) if source is None else None}, [receiver])
        assert holds(got, version)
        assert (receiver.offered is None) == (source is None)


def stop_while_loading(endpoint, pipe, number):
    def load(tensors):
        next(tensors)
        os.kill(os.getpid(), number)

    with librefit.Receiver(None, endpoint, engine="doomed", load=load) as receiver:
        receiver.pull()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_receiver_that_dies_or_stalls_does_not_tear_another_engine(rig, number):
    shapes = {f"w{i}": (100, 100) for i in range(10)}
    rig.process(stop_while_loading, number)
    engine = blank(shapes)
    (sender,), receiver = (
        senders(rig, receivers=2, bucket_bytes=8192, timeout=4),
        rig.receiver(engine),
    )
    theirs, ours = attempt({sender: stream(shapes)}, [receiver])
    assert isinstance(theirs, RefitError)
    assert "doomed" in str(theirs)
    assert isinstance(ours, Report)
    assert holds(engine, 1)


def test_nothing_of_a_stream_is_kept_after_the_push(rig):
    tensors, (sender,) = model(SHAPES), senders(rig)
    update({sender: tensors}, [rig.receiver(blank(SHAPES))])
    watched = weakref.ref(tensors["z"])
    del tensors
    assert watched() is None


def test_a_sender_has_either_a_source_or_a_stream(rig):
    with rig.sender(None) as sender, pytest.raises(UsageError, match="either a source"):
        sender.push()
    with rig.sender(model(SHAPES)) as sender, pytest.raises(UsageError, match="either a source"):
        sender.push(tensors=stream())


def test_an_outline_is_offered_but_the_stream_is_still_checked(rig):
    got, (sender,) = {}, senders(rig)
    receivers = [rig.receiver(None, load=got.update)]
    outline = {name: tensor.to("meta") for name, tensor in reversed(model(SHAPES).items())}
    update({sender: librefit.Stream(stream(), outline)}, receivers)
    assert (list(receivers[0].offered), receivers[0].streaming) == (list(outline), True)
    assert list(got) == list(SHAPES)
    assert holds(got, 1)
    short = librefit.Stream(stream({"z": SHAPES["z"]}), outline)
    assert "m [90, 33]" in str(attempt({sender: short}, receivers)[0])
