"""Bucket boundaries, very large tensors and very many small ones."""

import random
import resource

import librefit
import pytest
import torch
from helpers import (
    MIB,
    blank,
    exact,
    holds,
    mapped_regions,
    model,
    poisoned,
    step,
    together,
    update,
    values,
)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((4099, 512), torch.bfloat16),
        ((MIB - 1,), torch.uint8),
        ((MIB,), torch.uint8),
        ((MIB + 1,), torch.uint8),
        ((2 * MIB + 1,), torch.uint8),
        ((3, MIB + 7), torch.bfloat16),
    ],
)
def test_tensors_around_and_above_the_bucket_size(rig, shape, dtype):
    trainer, engine = model({"w": shape}, dtype=dtype), blank({"w": shape}, dtype)
    peers = rig.sender(trainer), rig.receiver(engine)
    for version in (1, 2, 3):
        step(trainer, version)
        for report in update(*peers):
            assert 0 < report.staging_bytes <= 2 * MIB
        assert holds(engine, version)


@pytest.mark.parametrize("bucket_bytes", [64, 100, *range(448, 9000, 777)])
def test_the_result_is_the_same_wherever_a_boundary_falls(rig, bucket_bytes):
    shapes = {"A": (4, 64), "B": (64, 4), "q": (32, 33), "k": (8, 33), "v": (8, 33), "scale": ()}
    shuffled = random.Random(bucket_bytes).sample(sorted(shapes.items()), len(shapes))
    engine = blank(shapes)
    update(rig.sender(model(dict(shuffled)), bucket_bytes=bucket_bytes), rig.receiver(engine))
    assert holds(engine, 1)


def test_staging_stays_bounded_as_receivers_join(rig):
    shapes = {"w": (1024, 2048)}
    sender, engines, receivers = rig.sender(model(shapes)), [], []
    for name in range(3):
        engines.append(blank(shapes))
        receivers.append(rig.receiver(engines[-1], engine=name))
        rig.settle()
        assert update(sender, *receivers)[0].staging_bytes <= 2 * MIB
        assert all(holds(engine, 1) for engine in engines)


def test_a_tensor_past_four_gibibytes(rig, route):
    size, period = (1 << 32) + 5, 1_000_003
    memory = available_memory()
    if memory < 3.2 * size:
        pytest.skip(f"needs 14 GB of free memory, and there are {memory / 1e9:.0f}")
    pattern = values("w", (period,), dtype=torch.uint8)
    source = pattern.repeat(size // period + 1)[:size]
    destination = torch.empty(size, dtype=torch.uint8)
    peers = rig.sender({"w": source}, route, bucket_bytes=None), rig.receiver({"w": destination})
    assert update(*peers)[0].routes == {route: size}
    assert all(torch.equal(part, pattern[: len(part)]) for part in destination.split(period))


def available_memory():
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if "MemAvailable" in line)


def refit_many_experts(endpoint, pipe, route):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    count = 61 * 256 * 3
    wholes = values("w", (count, 16, 32), dtype=torch.float8_e4m3fn), torch.rand(count)
    targets = [poisoned(whole.shape, whole.dtype) for whole in wholes]

    def named(tensors, each):
        return {f"{e}.{kind}": each(t) for kind in (0, 1) for e, t in enumerate(tensors[kind])}

    trainer = named(wholes, torch.clone)
    if route == "direct":
        librefit.share(trainer)
    sender = librefit.Sender(trainer, endpoint, bucket_bytes=MIB)
    receiver = librefit.Receiver(named(targets, lambda view: view), endpoint)
    report, _ = together(sender.push, receiver.pull)
    pipe.send((all(map(exact, targets, wholes)), set(report.routes), mapped_regions()))


def test_ninety_thousand_tensors_need_one_handle(rig, route):
    _, pipe = rig.process(refit_many_experts, route)
    lease_and_data = 2
    assert pipe.recv() == (True, {route}, lease_and_data)
