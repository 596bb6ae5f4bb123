"""Delivery: whole tensors handed to the engine's own loader."""

import random

import librefit
import pytest
import torch
from helpers import (
    MIB,
    attempt,
    blank,
    exact,
    holds,
    model,
    refused,
    step,
    together,
    update,
    values,
)
from librefit import Delivery, PeerError, Piece, UsageError

SHAPES = {"z": (300, 700), "a": (7,), "scalar": (), "empty": (0, 4), "m": (300, 700)}


def rows(tensors, rank, world_size):
    pieces = []
    for name, whole in tensors.items():
        if whole.ndim == 0:
            pieces.append(Piece(name, whole))
            continue
        begin, end = (len(whole) * each // world_size for each in (rank, rank + 1))
        offset = (begin,) + (0,) * (whole.ndim - 1)
        pieces.append(Piece(name, whole[begin:end], shape=whole.shape, offset=offset))
    return pieces


def test_everything_is_delivered_in_the_trainers_order_and_may_be_kept(rig, route):
    trainer, calls = model(SHAPES), []
    sender = rig.sender(trainer, route, bucket_bytes=4096)
    receiver = rig.receiver(None, load=lambda tensors: calls.append(dict(tensors)))
    for version in (1, 2, 3):
        step(trainer, version)
        update(sender, receiver)
        assert receiver.version == version
    assert [list(call) for call in calls] == [list(SHAPES)] * 3
    assert all(holds(call, version) for version, call in enumerate(calls, 1))


def test_a_kept_view_is_never_overwritten_but_dropped_memory_is_reused(rig):
    shapes = {f"w{index}": (256, 512) for index in range(30)}
    kept, addresses = {}, set()

    def load(tensors):
        for name, tensor in tensors:
            assert exact(tensor, values(name, tensor.shape))
            addresses.add(tensor.data_ptr())
            if name in ("w3", "w4"):
                kept[name] = tensor[5].view(torch.int16).numpy()

    update(rig.sender(model(shapes)), rig.receiver(None, load=load))
    for name, row in kept.items():
        assert exact(torch.from_numpy(row).view(torch.bfloat16), values(name, (256, 512))[5])
    assert len(addresses) <= 4


def test_later_updates_reuse_only_the_memory_that_the_loader_left_alone(rig):
    trainer = model({"kept": (256, 512), "freed": (256, 513), "dropped": (256, 514)})
    kept, addresses = [], set()

    def load(tensors):
        for name, tensor in tensors:
            assert exact(tensor, trainer[name])
            if name == "kept":
                kept.append(tensor)
            elif name == "freed":
                tensor.untyped_storage().resize_(0)
            else:
                addresses.add(tensor.data_ptr())

    sender, receiver = rig.sender(trainer), rig.receiver(None, load=load)
    for version in (1, 2, 3):
        step(trainer, version)
        update(sender, receiver)
    assert all(holds({"kept": tensor}, version) for version, tensor in enumerate(kept, 1))
    assert len(addresses) == 1


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_pieces_and_deliveries(rig, seed):
    pick = random.Random(seed)
    shapes = {f"w{i}": (pick.randint(1, 90), pick.randint(1, 90)) for i in range(12)}
    trainer, world_size = model(shapes, dtype=torch.float32), pick.randint(1, 3)
    sources = [
        rows({k: v.clone() for k, v in trainer.items()}, r, world_size) for r in range(world_size)
    ]
    for source in sources:
        librefit.share([piece for piece in source if pick.random() < 0.5])
    in_place = blank({name: shapes[name] for name in pick.sample(list(shapes), 6)})
    names = [name for name in shapes if name not in in_place or pick.random() < 0.3]
    pick.shuffle(names)
    destination = [Piece(name, tensor) for name, tensor in in_place.items()]
    for index, name in enumerate(names):
        destination.insert(2 * index, Delivery(name, shapes[name], torch.float16))
    got = []

    def load(tensors):
        assert all(exact(tensor, trainer[name].bfloat16()) for name, tensor in in_place.items())
        got.extend(tensors)

    options = {"world_size": world_size, "bucket_bytes": pick.choice([64, 1000, MIB])}
    senders = [rig.sender(source, rank=rank, **options) for rank, source in enumerate(sources)]
    update(*senders, rig.receiver(destination, load=load))
    assert [name for name, _ in got] == names
    assert all(exact(tensor, trainer[name].half()) for name, tensor in got)


def test_a_function_sees_the_offer_and_skipped_names_are_left_out(rig):
    trainer, offers, got = model(SHAPES), [], {}

    def destination():
        offers.append(receiver.offered)
        return [*receiver.offered.values(), Delivery("a", (7,), torch.float32)]

    receiver = rig.receiver(destination, load=got.update, skip="z")
    sender = rig.sender(trainer, skip="a")
    update(sender, receiver)
    librefit.share(trainer)
    update(sender, receiver)
    trainer["new"] = values("new", (3,))
    update(sender, receiver)
    assert offers[0] is offers[1] is not offers[2]
    assert offers[0]["m"] == Delivery("m", (300, 700), torch.bfloat16)
    assert list(got) == ["scalar", "empty", "m", "new"]


def raises(tensors):
    next(tensors)
    raise KeyError("no such layer")


@pytest.mark.parametrize(("load", "text"), [(raises, "no such layer"), (next, "before 'a'")])
def test_a_loader_that_fails_or_stops_early_tears_the_receiver(rig, route, load, text):
    loaders = [load, list]
    sender = rig.sender(model(SHAPES), route)
    receiver = rig.receiver(None, load=lambda tensors: loaders.pop(0)(tensors))
    theirs, ours = attempt(sender, receiver)
    assert isinstance(theirs, PeerError)
    assert text in str(theirs)
    assert text in str(ours)
    assert receiver.state == "torn"
    update(sender, receiver)
    assert receiver.state == "ready"


def test_a_loader_cannot_hide_a_failed_fetch(rig):
    sender = rig.sender(model(SHAPES), bucket_bytes=4096)

    def load(tensors):
        sender.close()
        rig.settle()
        with pytest.raises(PeerError):
            list(tensors)

    receiver = rig.receiver(None, load=load)
    assert isinstance(attempt(sender, receiver)[1], PeerError)
    assert receiver.state == "torn"


def test_tensors_come_only_inside_the_loader_and_on_its_thread(rig):
    errors = []

    def load(tensors):
        errors.extend(together(lambda: next(tensors)))

    attempt(rig.sender(model(SHAPES)), rig.receiver(None, load=load))
    assert isinstance(errors[0], UsageError)
    assert "on its thread" in str(errors[0])


def test_deliveries_are_checked_before_the_loader_runs(rig):
    calls = []
    receiver = rig.receiver([Delivery("w", (4, 5), torch.bfloat16)], load=calls.append)
    assert "shape [5, 4] in the trainer" in refused(rig.sender(model({"w": (5, 4)})), receiver)
    assert (calls, receiver.state) == ([], "empty")


def test_a_delivery_needs_a_loader(rig):
    for make in (rig.receiver, rig.sender):
        with pytest.raises(UsageError, match="`load` hook"):
            make([Delivery("w", (4,), torch.bfloat16)])
