"""Every route, between real processes."""

import driver
import librefit
import pytest
import torch
from backends import HOST, gpu, need_gpus, needs_cuda, needs_double
from layouts import (
    MODEL,
    MODEL_BYTES,
    NO_NCCL,
    SMALL_BUCKET,
    add_engine_rank,
    add_trainer_rank,
    whole,
    without_peer_access,
)
from parts import GUARD_BYTES, Part, on
from ranks import Rank


def on_host(index):
    return HOST


def four_to_two(job, environment=(), trainer=gpu, engine=gpu, **options):
    """Run three updates, and return the last report of sender rank 0."""
    for index in range(4):
        add_trainer_rank(job, index, 4, environment, trainer, receivers=2, **options)
    for index in range(2):
        add_engine_rank(job, index, 2, environment, engine)
    reports = job.update(times=3)
    assert reports[0].bytes == sum(report.bytes for report in reports[4:]) == MODEL_BYTES
    return reports[0]


def test_four_to_two_directly(job):
    report = four_to_two(job, shared=True)
    assert (report.routes, report.why, report.staging_bytes) == ({"direct": MODEL_BYTES}, "", 0)


def test_four_to_two_by_bucket(job):
    report = four_to_two(job)
    assert report.routes == {"bucket": MODEL_BYTES}
    assert "share" in report.why


@needs_cuda
def test_four_to_two_by_gather(job, shared):
    report = four_to_two(job, without_peer_access(), shared=shared)
    assert set(report.routes) == {"gather", "direct" if shared else "bucket"}
    assert report.routes["gather"] > MODEL_BYTES / 2
    assert "cannot map" in report.why


@needs_cuda
def test_four_to_two_through_the_host_without_nccl(job, shared):
    report = four_to_two(job, without_peer_access() | NO_NCCL, shared=shared)
    assert set(report.routes) == ({"direct", "bucket"} if shared else {"bucket"})
    assert report.routes["bucket"] > MODEL_BYTES / 2
    assert "host" in report.why


@needs_cuda
@pytest.mark.parametrize(
    ("trainer", "engine"), [(on_host, gpu), (gpu, on_host)], ids=["up", "down"]
)
def test_four_to_two_between_host_and_gpu(job, trainer, engine):
    report = four_to_two(job, trainer=trainer, engine=engine, shared=True)
    assert report.routes == {"bucket": MODEL_BYTES}
    assert "host" in report.why


@needs_double
def test_an_engine_on_gpus_of_its_own_goes_through_the_host(job):
    environment = {"DOUBLE_DEVICES": "6", "DOUBLE_PEER_ACCESS": "0"}
    report = four_to_two(job, environment, engine=lambda index: 4 + index, shared=True)
    assert report.routes == {"bucket": MODEL_BYTES}
    assert "cannot map" in report.why


@needs_cuda
def test_a_rank_may_hold_both_host_and_gpu_memory(job, shared):
    places = [(HOST, HOST), (HOST, gpu(0)), (gpu(0), HOST), (gpu(0), gpu(0))]
    parts = [Part(f"w{index}", (300, 257)) for index in range(len(places))]
    sides = [
        [on(place[side], [part])[0] for part, place in zip(parts, places, strict=True)]
        for side in (0, 1)
    ]
    job.sender(sides[0], shared=shared, bucket_bytes=SMALL_BUCKET)
    job.receiver(sides[1])
    report = job.update(times=3)[0]
    assert report.routes["direct"] == (2 * parts[0].nbytes if shared else 0)


def fail_to_open(rank, kind, endpoint):
    with pytest.raises(librefit.UsageError, match="give each GPU a rank"):
        rank.open(kind, endpoint, {})


@pytest.mark.parametrize("kind", [librefit.Sender, librefit.Receiver])
def test_a_rank_on_two_gpus_is_refused(job, kind):
    need_gpus(2)
    rank = job.rank()
    rank.call(Rank.hold, [Part("a", (8,), gpu(0)), Part("b", (8,), gpu(1))])
    rank.call(fail_to_open, kind, job.endpoint)


def test_sharing_later_keeps_the_values_and_changes_the_route(job):
    sender, _ = job.pair(whole(gpu(0)))
    assert job.update()[0].routes == {"bucket": MODEL_BYTES}
    job.step(delay=0.05)
    sender.call(Rank.share)
    assert job.check(job.attempt())[0].routes == {"direct": MODEL_BYTES}


def count_calls(rank, *functions):
    return [driver.calls(function) for function in functions]


@needs_double
def test_a_steady_direct_update_is_one_launch_and_maps_nothing(job):
    _, receiver = job.pair(whole(gpu(0)), {}, shared=True)
    job.update()
    functions = "cuLaunchKernel", "cuMemMap", "cuMemImportFromShareableHandle"
    launches, *mapped = receiver.call(count_calls, *functions)
    job.update(times=2)
    assert receiver.call(count_calls, *functions) == [launches + 2, *mapped]


def negate_last_element(rank):
    holding = rank.holdings[-1]
    image = holding.memory.read(holding.flat)
    image[-GUARD_BYTES - 1] ^= 0x80
    holding.memory.write(holding.flat, image)


@pytest.mark.parametrize("head", [gpu, on_host], ids=["beside", "on the host"])
def test_untied_sources_for_one_memory_must_be_equal(job, shared, head):
    shape = MODEL[0].shape
    embed = Part("embed", shape, gpu(0), torch.float32)
    other = Part("head", shape, head(0), torch.float32, strides=(1, shape[0]), copy_of="embed")
    sender = job.sender([embed, other], shared=shared)
    receiver = job.receiver([Part("embed", shape, gpu(0), origin=torch.float32, aliases=("head",))])
    job.update(times=2)
    job.step()
    sender.call(negate_last_element)
    for error in job.attempt():
        assert isinstance(error, librefit.MismatchError), error
        assert "head" in str(error)
    receiver.call(Rank.check, None)
    job.update()


def push_verified(rank, version):
    return rank.peer.push(version, verify=True)


@pytest.mark.parametrize(("source", "target"), [(0, 1), (0, HOST), (HOST, 0)])
def test_digests_agree_between_any_two_memories(job, source, target):
    whole = Part("w", (130, 70), dtype=torch.float32)
    source, target = (HOST if place is HOST else gpu(place) for place in (source, target))
    for rank in range(2):
        job.sender([whole.shard(0, rank, 2, gpu=source)], rank=rank, world_size=2)
    job.receiver([Part("w", whole.shape, target, strides=(1, 130), origin=torch.float32)])
    job.step()
    job.check(job.attempt(push_verified))
