"""Random layouts, checked against slicing and casting the whole tensors with PyTorch."""

import random

import librefit
import pytest
import torch
from helpers import (
    FLOATS,
    OTHERS,
    awkward_floats,
    bits,
    blank,
    cut,
    exact,
    model,
    poisoned,
    together,
    untouched,
    update,
    values,
)


class Holding:
    """A piece in a view that may be padded, stepped and permuted."""

    def __init__(self, rng, name, shape, box, dtype):
        extent = [s.stop - s.start for s in box]
        order = list(range(len(box)))
        if rng.random() < 0.3:
            rng.shuffle(order)
        steps = [(rng.choice([0, 0, 1, 3]), rng.choice([1, 1, 1, 2])) for _ in order]
        sizes = [2 * pad + extent[dim] * by for dim, (pad, by) in zip(order, steps, strict=True)]
        self.backing = poisoned(sizes, dtype)
        window = [slice(pad, size - pad, by) for size, (pad, by) in zip(sizes, steps, strict=True)]
        self.view = self.backing[tuple(window)].permute([order.index(d) for d in range(len(box))])
        self.name, self.box = name, box
        self.piece = librefit.Piece(name, self.view, shape=shape, offset=[s.start for s in box])

    def check_and_poison(self, whole):
        assert exact(self.view, whole[self.name][self.box].to(self.view.dtype)), self.name
        bits(self.view).copy_(bits(poisoned(self.view.shape, self.view.dtype)))
        assert untouched(self.backing), f"{self.name}: a gap was written"


def deal(rng, tensors, casting):
    ranks = [[] for _ in range(rng.randint(1, 4))]
    for name, (shape, dtype) in tensors.items():
        for box in cut(rng, tuple(slice(0, size) for size in shape)):
            held = rng.choice(FLOATS) if casting and dtype in FLOATS else dtype
            for rank in rng.sample(ranks, rng.choice([1, 1, rng.randint(1, len(ranks))])):
                rank.append(Holding(rng, name, shape, box, held))
    for rank in ranks:
        rng.shuffle(rank)
    return ranks


def update_random_layouts(rig, rng, share, routes):
    tensors = {
        f"t{index}": (
            [rng.choice([0, 1, 2, 3, 7, 16, 33]) for _ in range(rng.randint(0, 3))]
            + rng.choice([[], [rng.randint(1, 150)]]),
            rng.choice(rng.choice([FLOATS, FLOATS, OTHERS])),
        )
        for index in range(rng.randint(1, 5))
    }
    trainer, engine = deal(rng, tensors, casting=False), deal(rng, tensors, casting=True)
    librefit.share([h.view for rank in trainer for h in rank if rng.random() < share])
    bucket_bytes = rng.choice([None, 1000, 4097, 70000])
    pieces = ([[h.piece for h in rank] for rank in side] for side in (trainer, engine))
    peers = rig.ranks(*pieces, bucket_bytes=bucket_bytes)

    for version in (1, 2, 3):
        whole = {n: values(n, shape, version, dtype) for n, (shape, dtype) in tensors.items()}
        for holding in (h for rank in trainer for h in rank):
            holding.view.copy_(whole[holding.name][holding.box])
        report = update(*peers)[0]
        for holding in (h for rank in engine for h in rank):
            holding.check_and_poison(whole)
        assert report.version == version
        assert report.bytes == sum(h.view.nbytes for rank in engine for h in rank)
        assert set(report.routes) <= routes
        assert report.staging_bytes <= 2 * (bucket_bytes or 32 << 20)


@pytest.mark.parametrize("seed", range(150))
def test_any_layout_to_any_other(rig, seed):
    share, routes = [(0, {"bucket"}), (0.5, {"bucket", "direct"}), (1, {"direct"})][seed % 3]
    update_random_layouts(rig, random.Random(seed), share, routes)


@pytest.mark.parametrize("seed", range(150, 190))
def test_any_layout_to_any_other_over_the_network(rig, network, seed):
    update_random_layouts(rig, random.Random(seed), 0.5, {"network"})


@pytest.mark.parametrize("dtype", [torch.uint8, *FLOATS])
@pytest.mark.parametrize("turned", ["source", "destination"])
def test_large_transposed_views(rig, route, turned, dtype):
    """Several bands of rows, with ragged edges, beside an axis that is permuted too."""
    shapes = {"matrix": (1237, 1100), "stack": (300, 3, 530)}

    def turn(tensor):
        return tensor.transpose(0, -1).contiguous().transpose(0, -1)

    source = model(shapes, dtype=torch.float32 if dtype in FLOATS else dtype)
    destination = blank(shapes, dtype)
    side = source if turned == "source" else destination
    side.update({name: turn(tensor) for name, tensor in side.items()})
    sender, receiver = rig.sender(source, route, bucket_bytes=None), rig.receiver(destination)
    assert together(lambda: sender.push(verify=True), receiver.pull)[0].version == 1
    assert all(exact(destination[name], source[name].to(dtype)) for name in shapes)


@pytest.mark.parametrize("to", FLOATS)
@pytest.mark.parametrize("source_type", FLOATS)
def test_casts_match_pytorch_on_any_bits(rig, route, source_type, to):
    source = awkward_floats(source_type)
    destination, expected = poisoned(source.shape, to), source.to(to)
    update(rig.sender({"w": source}, route), rig.receiver({"w": destination}))
    nan = expected.isnan()
    assert torch.equal(destination.isnan(), nan)
    assert exact(destination[~nan], expected[~nan])
