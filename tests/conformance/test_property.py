"""Random layouts and every cast, checked against PyTorch on the CPU."""

import random
from dataclasses import replace

import pytest
import torch
from backends import HOST, gpu, needs_double
from helpers import FLOATS, OTHERS, awkward_floats, cut, exact
from parts import GUARD_BYTES, Part


def random_strides(rng, extent):
    """Dense, padded, stepped or permuted."""
    order = list(range(len(extent)))
    if rng.random() < 0.3:
        rng.shuffle(order)
    strides, step = [0] * len(extent), 1
    for dim in reversed(order):
        strides[dim] = step * rng.choice([1, 1, 1, 1, 2])
        step = strides[dim] * max(extent[dim], 1) + rng.choice([0, 0, 0, 1, 8])
    return tuple(strides)


def deal(rng, tensors, casting):
    """Cut the tensors up among some ranks, each with one GPU and perhaps host memory too."""
    ranks = [(gpu(index), []) for index in rng.sample(range(4), rng.randint(1, 4))]
    for tensor in tensors:
        for box in cut(rng, tensor.slices):
            dtype = rng.choice(FLOATS) if casting and tensor.dtype in FLOATS else tensor.dtype
            part = replace(tensor, box=box, dtype=dtype, origin=tensor.dtype)
            for device, parts in rng.sample(ranks, rng.choice([1, 1, len(ranks)])):
                place = HOST if rng.random() < 0.15 else device
                skew = rng.choice([0, 0, 0, dtype.itemsize, rng.randrange(16)])
                strides = random_strides(rng, part.extent)
                parts.append(replace(part, gpu=place, strides=strides, skew=skew))
    return [parts for _, parts in ranks]


def random_tensor(rng, name):
    shape = [rng.choice([0, 1, 2, 3, 7, 16, 33]) for _ in range(rng.randint(0, 2))]
    shape += rng.choice([[], [rng.randint(1, 150)], [64], [256]])
    return Part(name, tuple(shape), dtype=rng.choice(rng.choice([FLOATS, FLOATS, OTHERS])))


def update_random_layouts(job, seed):
    rng = random.Random(seed)
    tensors = [random_tensor(rng, f"t{index}") for index in range(rng.randint(1, 5))]
    trainer, engine = deal(rng, tensors, casting=False), deal(rng, tensors, casting=True)
    options = {"world_size": len(trainer), "bucket_bytes": rng.choice([1000, 4097, 70000])}
    for index, parts in enumerate(trainer):
        job.sender(parts, shared=rng.random() < 0.5, rank=index, **options)
    for index, parts in enumerate(engine):
        job.receiver(parts, rank=index, world_size=len(engine))
    assert job.update(times=3)[0].bytes == sum(part.nbytes for parts in engine for part in parts)


@pytest.mark.parametrize("seed", range(40))
def test_any_layout_to_any_other(job, seed):
    update_random_layouts(job, seed)


@needs_double
@pytest.mark.parametrize("seed", range(100, 125))
def test_any_layout_to_any_other_without_peer_access(job, monkeypatch, seed):
    monkeypatch.setenv("DOUBLE_PEER_ACCESS", "0")
    update_random_layouts(job, seed)


@pytest.mark.parametrize("seed", range(200, 225))
def test_any_layout_to_any_other_over_the_network(job, network, seed):
    update_random_layouts(job, seed)


def set_values(rank, tensor):
    holding, image = rank.holdings[0], rank.holdings[0].image(None)
    image[GUARD_BYTES:-GUARD_BYTES] = tensor.view(torch.uint8)
    holding.memory.write(holding.flat, image)


def get_values(rank):
    holding = rank.holdings[0]
    return holding.memory.read(holding.flat)[GUARD_BYTES:-GUARD_BYTES].view(holding.part.dtype)


@pytest.mark.parametrize("to", FLOATS, ids=str)
@pytest.mark.parametrize("source_type", FLOATS, ids=str)
def test_casts_match_pytorch_on_any_bits(job, source_type, to):
    just_above_a_tie = torch.tensor([1 + 2**-11 + 2**-40], dtype=torch.float64)
    if source_type == torch.float64 and to.itemsize == 2 and just_above_a_tie.half() == 1:
        pytest.skip("this PyTorch rounds f64 twice on its way to 16 bits, and librefit once")
    source = awkward_floats(source_type)
    sender = job.sender([Part("w", source.shape, gpu(0), source_type)], shared=True)
    receiver = job.receiver([Part("w", source.shape, gpu(0), to)])
    job.step()
    sender.call(set_values, source)
    assert job.attempt()[0].routes == {"direct": source.numel() * to.itemsize}
    received, expected = receiver.call(get_values), source.to(to)
    nan = expected.isnan()
    assert torch.equal(received.isnan(), nan)
    assert exact(received[~nan], expected[~nan])
