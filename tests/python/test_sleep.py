"""Engines that sleep, and proving what an engine holds."""

import ctypes
import mmap

import pytest
import torch
from helpers import attempt, blank, exact, holds, model, poisoned, refused, step, together, update
from librefit import Delivery, MismatchError, Offloader, Piece, Report, UsageError

SHAPES = {"w": (64, 96), "b": (7,)}


def test_buffers_that_a_sleep_discarded_are_named_or_restored(rig):
    buffers = model({"rotary": (128, 16)}, dtype=torch.float32) | model(
        {"map": (8,)}, 1, torch.int32
    )
    engine = blank(SHAPES) | {name: poisoned(t.shape, t.dtype) for name, t in buffers.items()}
    trainer = model(SHAPES)
    sender, receiver = rig.sender(trainer), rig.receiver(engine)
    receiver.invalidate()
    assert all(name in refused(sender, receiver) for name in buffers)
    trainer |= buffers
    update(sender, receiver)
    assert holds(engine, 1)


def test_scales_that_are_skipped_survive_sleeps_and_updates(rig):
    scales = {"k_scale": torch.tensor(0.013), "v_scale": torch.tensor(0.047)}
    engine, trainer = blank(SHAPES), model(SHAPES)
    sleeper = Offloader(engine | scales)
    peers = rig.sender(trainer), rig.receiver(engine | scales, skip="*_scale")
    for version in (1, 2, 3):
        sleeper.offload()
        sleeper.restore()
        step(trainer, version)
        update(*peers)
        assert holds(engine, version)
    assert exact(torch.stack(list(scales.values())), torch.tensor([0.013, 0.047]))


def test_an_engine_that_is_asleep_is_refused_and_lives(rig, route):
    memory = mmap.mmap(-1, 1 << 20)
    engine = {"w": torch.frombuffer(memory, dtype=torch.bfloat16)[: 64 * 96].view(64, 96)}
    peers = rig.sender(model({"w": (64, 96)}), route), rig.receiver(engine)

    def protect(rights):
        address = ctypes.c_void_p(engine["w"].data_ptr())
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(1 << 20), rights) == 0

    protect(0)
    errors = attempt(*peers)
    protect(mmap.PROT_READ | mmap.PROT_WRITE)
    assert all("asleep" in str(error) for error in errors)
    assert peers[1].state == "empty"
    update(*peers)
    assert holds(engine, 1)


def verify(senders, receivers):
    """A verification is no update, so a pull that it passes goes on waiting."""
    pulls = (lambda each=each: each.pull(wait=1) for each in receivers)
    return together(*(each.verify for each in senders), *pulls)


def test_verify_finds_a_reload_behind_the_receivers_back(rig, route):
    whole = model(SHAPES, 3, torch.float32)["w"]
    rows = [
        [Piece("w", whole[32 * r :][:32].clone(), shape=(64, 96), offset=(32 * r, 0))]
        for r in (0, 1)
    ]
    shards = [poisoned((48, 64)).t() for _ in range(2)]
    columns = [[Piece("w", shards[r], shape=(64, 96), offset=(0, 48 * r))] for r in (0, 1)]
    peers = rig.ranks(rows, columns, route)
    senders, receivers = peers[:2], peers[2:]
    update(*peers)
    assert verify(senders, receivers) == [None] * 4
    assert [each.version for each in receivers] == [1, 1]

    shards[1][5, 7] += 1
    outcomes = verify(senders, receivers)
    assert all(isinstance(outcomes[index], MismatchError) for index in (0, 1, 3))
    assert "rank 1 of engine 'default' failed: w [0:64, 48:96] differs" in str(outcomes[0])
    assert receivers[1].state == "torn"
    update(*peers)
    assert verify(senders, receivers) == [None] * 4


def test_a_tensor_that_failed_verification_cannot_be_skipped(rig):
    engine = blank(SHAPES)
    sender, receiver = rig.sender(model(SHAPES)), rig.receiver(engine)
    update(sender, receiver)
    engine["b"].neg_()
    assert isinstance(verify([sender], [receiver])[0], MismatchError)
    sender.close()
    rig.settle()
    assert "cannot be skipped" in refused(rig.sender(model(SHAPES), skip="b"), receiver)
    assert receiver.state == "torn"


def test_a_verified_push_commits_only_what_is_really_there(rig, route):
    engine, spoilers = blank(SHAPES), [None, lambda: engine["b"].neg_()]

    def load(tensors):
        list(tensors)
        if spoil := spoilers.pop(0):
            spoil()

    destination = [Delivery("w", SHAPES["w"], torch.float16), *map(Piece, engine, engine.values())]
    sender, receiver = rig.sender(model(SHAPES), route), rig.receiver(destination, load=load)
    assert isinstance(together(lambda: sender.push(verify=True), receiver.pull)[0], Report)
    assert "b [0:7] differs" in str(together(lambda: sender.push(verify=True), receiver.pull)[0])
    assert receiver.state == "torn"


def test_a_stream_is_verified_as_it_is_pushed(rig):
    engine, spoilers = blank(SHAPES), [None, lambda: engine["b"][3].add_(1)]

    def load(tensors):
        list(tensors)
        if spoil := spoilers.pop(0):
            spoil()

    def push():
        return sender.push(tensors=model(SHAPES, dtype=torch.float32), verify=True)

    sender, receiver = rig.sender(None), rig.receiver(engine, load=load)
    assert isinstance(together(push, receiver.pull)[0], Report)
    assert "b [0:7] differs" in str(together(push, receiver.pull)[0])
    assert receiver.state == "torn"
    with pytest.raises(UsageError, match="verify=True"):
        sender.verify()
