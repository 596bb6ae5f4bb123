"""Whole tensors handed to the engine's loader."""

import librefit
import pytest
import torch
from backends import HOST, gpu, needs_cuda
from helpers import exact
from layouts import MODEL, MODEL_BYTES, add_trainer_rank, column_shards, without_peer_access
from parts import GUARD_BYTES
from ranks import TIMEOUT, Rank


def open_with_loader(rank, endpoint, in_place):
    """All but the first `in_place` parts are delivered, and copied home by a slow stream."""
    homes = {holding.part.name: holding for holding in rank.holdings[in_place:]}

    def load(tensors):
        for name, tensor in tensors:
            home = homes[name]
            assert (tensor.device, tensor.shape) == (home.flat.device, home.part.shape)
            home.memory.stall(0.005)
            home.memory.copy(home.flat[GUARD_BYTES:-GUARD_BYTES], tensor.view(-1).view(torch.uint8))

    wanted = [
        librefit.Delivery(name, home.part.shape, home.part.dtype, home.flat.device)
        for name, home in homes.items()
    ]
    destination = rank.pieces()[:in_place] + wanted
    rank.peer = librefit.Receiver(destination, endpoint, load=load, timeout=TIMEOUT)


def deliver(job, shared, device, in_place, environment=()):
    for index in range(2):
        add_trainer_rank(job, index, 2, environment, shared=shared)
    receiver = job.rank(dict(environment))
    receiver.call(Rank.hold, column_shards(0, 1, device))
    receiver.call(open_with_loader, job.endpoint, in_place)
    job.receivers.append(receiver)
    report = job.update(times=3)[-1]
    assert report.bytes == MODEL_BYTES
    return report


@pytest.mark.parametrize("in_place", [0, 2])
@pytest.mark.parametrize("to", ["gpu", "host"])
def test_shards_are_delivered_whole(job, shared, to, in_place):
    device = gpu(0) if to == "gpu" else HOST
    report = deliver(job, shared, device, in_place)
    assert list(report.routes) == ["direct" if shared and device == gpu(0) else "bucket"]


@needs_cuda
def test_delivery_works_beside_gather(job, shared):
    assert deliver(job, shared, gpu(0), 2, without_peer_access()).routes["gather"] > 0


def pull_everything(rank, endpoint):
    kept = {}
    with librefit.Receiver(None, endpoint, load=kept.update, timeout=TIMEOUT) as receiver:
        assert receiver.pull(wait=TIMEOUT)
    return kept


def test_no_destination_delivers_everything_to_the_host(job, shared):
    sender = job.sender(column_shards(0, 1, gpu(0)), shared=shared)
    job.step()
    pushed = sender.start(Rank.take_part, job.version)
    kept = job.rank().call(pull_everything, job.endpoint)
    assert pushed.result().bytes == MODEL_BYTES
    assert list(kept) == [part.name for part in MODEL]
    for part in column_shards(0, 1, HOST):
        assert exact(kept[part.name], part.values(job.version))
