"""Modules, dicts, functions and `share`."""

import copy
import gc
import weakref
from pathlib import Path

import librefit
import numpy
import pytest
import torch
from helpers import MIB, blank, exact, holds, mapped_regions, model, poisoned, update, values
from librefit import Piece, UsageError
from torch import nn

SHAPES = {"w": (8, 8)}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(11, 6), nn.BatchNorm1d(6)
        self.head = nn.Linear(6, 11, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("cache", torch.rand(3), persistent=False)

    def forward(self, tokens):
        return self.head(self.norm(self.embed(tokens)))


def train(net, optimizer):
    optimizer.zero_grad()
    net(torch.arange(11)).square().mean().backward()
    optimizer.step()


def test_a_module_is_its_parameters_and_persistent_buffers(rig, route):
    trainer, engine = Net(), Net().bfloat16()
    cache, addresses = engine.cache.clone(), [p.data_ptr() for p in engine.parameters()]
    train(trainer, torch.optim.SGD(trainer.parameters(), lr=1))
    update(rig.sender(trainer, route), rig.receiver(engine))
    for name, held in engine.state_dict().items():
        assert exact(held, trainer.state_dict()[name].to(held.dtype))
    assert exact(engine.cache, cache)
    assert [p.data_ptr() for p in engine.parameters()] == addresses


CHANGES = {
    "new storage": lambda tensors: tensors["w"].set_(tensors["w"].clone()),
    "new tensor": lambda tensors: tensors.update(w=tensors["w"].clone()),
    "new strides": lambda tensors: tensors["w"].t_(),
    "new type": lambda tensors: tensors.update(w=tensors["w"].view(torch.float16)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("side", [0, 1])
def test_tensors_are_looked_at_afresh(rig, route, side, change):
    trainer, engine = sides = model(SHAPES), blank(SHAPES)
    peers = rig.sender(trainer, route), rig.receiver(engine)
    update(*peers)
    CHANGES[change](sides[side])
    trainer["w"].copy_(values("w", (8, 8), version=2))
    update(*peers)
    assert exact(engine["w"], trainer["w"].to(engine["w"].dtype))


def test_a_list_of_pieces_may_change(rig):
    pieces, engine = [Piece("w", values("w", (8, 8)))], blank(SHAPES)
    peers = rig.sender(pieces), rig.receiver(engine)
    update(*peers)
    pieces[0] = Piece("w", values("w", (8, 8), version=2))
    update(*peers)
    assert holds(engine, 2)


def test_a_function_runs_once_for_each_update_and_its_tensors_are_let_go(rig):
    made = []

    def gather():
        tensors = model(SHAPES, version=len(made) + 1)
        made.append(weakref.ref(tensors["w"]))
        return tensors

    engine = blank(SHAPES)
    peers = rig.sender(gather), rig.receiver(engine)
    for version in (1, 2, 3):
        update(*peers)
        assert holds(engine, version)
        assert made[-1]() is None


def test_broadcast_sources_and_inference_tensors(rig, route):
    row = values("w", (1, 8))
    with torch.inference_mode():
        engine = blank(SHAPES)
    update(rig.sender({"w": row.expand(8, 8)}, route), rig.receiver(engine))
    assert exact(engine["w"], row.repeat(8, 1))


def freed():
    tensor = torch.ones(8)[2:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"w": torch.empty(2, device="meta")}, "'w' is on the device meta"),
        (lambda: {"w": torch.eye(2).to_sparse()}, "'w' is not a plain strided tensor"),
        (lambda: {"w": torch.ones(2, dtype=torch.complex64)}, "'w' is complex"),
        (lambda: {"w": torch.ones(2, dtype=torch.complex64).conj().imag}, "negated"),
        (lambda: {"w": torch.empty(2, dtype=torch.float4_e2m1fn_x2)}, "'w' has the type"),
        (lambda: {"w": torch.empty(2, dtype=torch.bits8)}, "'w' has"),
        (lambda: {"w": freed()}, "'w' has no memory"),
        (lambda: {"w": torch.ones([1] * 9)}, "'w' has 9 dimensions"),
        (lambda: {"w": numpy.ones(2)}, "'w' is a ndarray"),
        (lambda: {"w" * 2000: torch.ones(2)}, "longer than 1024"),
        (lambda: {3: torch.ones(2)}, "must be a string"),
        (lambda: [torch.ones(2)], "must hold Piece"),
        (lambda: [Piece("w", torch.ones(2), shape=(2, 1))], "same number of dimensions"),
        (lambda: [Piece("w", torch.ones(2), shape=(3,), offset=(2,))], "does not fit"),
        (lambda: [Piece("w", torch.ones(2), offset=(2,))], "needs the whole tensor's shape"),
        (lambda: nn.Linear(2, 2).named_parameters(), "only once"),
        (lambda: 3, "expected a module"),
    ],
)
def test_what_cannot_be_sent_is_named(rig, make, cause):
    with pytest.raises(UsageError, match=cause):
        rig.sender(make())


def test_what_is_skipped_need_not_be_sendable(rig):
    trainer = {**model(SHAPES), "x.meta": torch.empty(2, device="meta"), "x.state": object()}
    assert update(rig.sender(trainer, skip="x.*"), rig.receiver(blank(SHAPES)))[0].bytes == 128


def test_storage_freed_after_an_update_is_an_error_not_a_crash(rig):
    trainer = model(SHAPES)
    sender = rig.sender(trainer)
    update(sender, rig.receiver(blank(SHAPES)))
    trainer["w"].untyped_storage().resize_(0)
    with pytest.raises(UsageError, match="has no memory"):
        sender.push()


def test_training_goes_on_unchanged_after_share():
    nets = [Net()]
    nets.append(copy.deepcopy(nets[0]))
    optimizers = [torch.optim.AdamW(net.parameters()) for net in nets]
    for round_ in range(4):
        if round_ == 1:
            librefit.share(nets[0])
        for net, optimizer in zip(nets, optimizers, strict=True):
            train(net, optimizer)
    assert all(map(exact, *(net.state_dict().values() for net in nets)))


def test_share_keeps_views_and_aliases_and_moves_nothing_twice():
    array = numpy.arange(100, dtype=numpy.float32)
    whole, tail = torch.from_numpy(array), torch.from_numpy(array[60:])
    view = whole[10:20]
    librefit.share([whole, tail])
    address = whole.data_ptr()
    whole += 1
    assert (view[0], tail[0]) == (11, 61)
    librefit.share([view, tail])
    assert whole.data_ptr() == address


def test_share_after_the_first_update_switches_to_direct(rig):
    trainer, engine = model(SHAPES), blank(SHAPES)
    peers = rig.sender(trainer), rig.receiver(engine)
    update(*peers)
    librefit.share(trainer)
    engine["w"].copy_(poisoned((8, 8)))
    for report in update(*peers):
        assert (report.routes, report.staging_bytes) == ({"direct": 128}, 0)
    assert holds(engine, 1)


def test_a_new_region_at_an_old_address_is_not_mistaken_for_it(rig):
    trainer, engine = {}, blank(SHAPES)
    peers = rig.sender(trainer), rig.receiver(engine)
    for version in range(1, 6):
        trainer.clear()
        trainer.update(model(SHAPES, version))
        librefit.share(trainer)
        update(*peers)
        assert holds(engine, version)
        assert mapped_regions() == 2


def shared_memory_bytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("RssShmem"))


def test_shared_memory_is_given_back_tensor_by_tensor():
    gc.collect()
    regions = mapped_regions("rw-s")
    tensors = [torch.ones(32 * MIB, dtype=torch.uint8) for _ in range(2)]
    librefit.share(tensors)
    before = shared_memory_bytes()
    tensors.pop()
    assert before - shared_memory_bytes() >= 30 * MIB
    assert tensors[0].min() == 1
    tensors.pop()
    assert mapped_regions("rw-s") == regions
