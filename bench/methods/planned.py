"""Methods with no gather: the engine copies from each trainer rank's buffer, by a cached plan."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

from bench.methods.seat import Details, Seat, Update
from bench.state import buffer_for, carve
from bench.values import Tensors

GLOO_TIMEOUT = timedelta(seconds=60)

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")


def _plan(seat: Seat, trainer: int, buffer: torch.Tensor) -> Update:
    """Return what copies this engine rank's part out of a buffer of one trainer rank's shards."""
    boxes, targets, sources = seat.workload.trainer_boxes(trainer), [], []
    for name, shard in carve(buffer, boxes).items():
        theirs, (ours, *columns) = boxes[name].slices[0], seat.boxes[name].slices
        first, end = max(theirs.start, ours.start), min(theirs.stop, ours.stop)
        if first < end:
            targets.append(seat.tensors[name][first - ours.start : end - ours.start])
            sources.append(shard[(slice(first - theirs.start, end - theirs.start), *columns)])
    return lambda: _copy_each(targets, sources)


def _copy_each(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)


def _publish(seat: Seat, buffer: torch.Tensor) -> None:
    for pipe in seat.pipes:
        pipe.send(buffer)


def _staging(seat: Seat) -> tuple[torch.Tensor, Update]:
    """Return a buffer for this trainer rank's shards, and what casts them into it."""
    buffer = buffer_for(seat.boxes, seat.workload.engine_dtype, seat.device.name)
    targets, sources = list(carve(buffer, seat.boxes).values()), list(seat.tensors.values())
    return buffer, lambda: _copy_each(targets, sources)


def snapshot_trainer(seat: Seat) -> Update:
    """Cast the shards into a shared buffer of their size, as TorchStore and Awex do."""
    buffer, fill = _staging(seat)
    _publish(seat, buffer)

    def update() -> Details:
        fill()
        seat.hand_over()
        return {"staging_bytes": buffer.nbytes}

    return update


def mapped_shards(seat: Seat) -> Tensors:
    """Return shards that lie in one buffer, which can then be shared."""
    return carve(buffer_for(seat.boxes, seat.workload.trainer_dtype, seat.device.name), seat.boxes)


def mapped_trainer(seat: Seat) -> Update:
    """Share the shards themselves, so that an update is the engine's `copy_` and nothing else."""
    shard = next(iter(seat.tensors.values()))
    _publish(seat, shard.new_empty(0).set_(shard.untyped_storage()))
    return seat.hand_over


def shared_engine(seat: Seat) -> Update:
    copies = [_plan(seat, trainer, pipe.recv()) for trainer, pipe in enumerate(seat.pipes)]
    return lambda: seat.take_over(lambda trainer: copies[trainer]())


def _audience(seat: Seat, trainer: int, member: int) -> "dist.ProcessGroupGloo":
    """Join the group of one trainer rank, which is its member 0, and all the engine's ranks."""
    size = 1 + seat.workload.engines
    store = dist.FileStore(f"{seat.venue.folder}/audience{trainer}", size)
    return dist.ProcessGroupGloo(store, member, size, GLOO_TIMEOUT)


def broadcast_trainer(seat: Seat) -> Update:
    """Send all the shards to every engine rank, in one unencrypted Gloo broadcast over TCP."""
    (buffer, fill), group = _staging(seat), _audience(seat, seat.rank, 0)

    def update() -> Details:
        fill()
        group.broadcast(buffer, 0).wait()
        return {"staging_bytes": buffer.nbytes}

    return update


def broadcast_engine(seat: Seat) -> Update:
    workload, groups, buffers, copies = seat.workload, [], [], []
    for trainer in range(workload.trainers):
        groups.append(_audience(seat, trainer, 1 + seat.rank))
        buffers.append(buffer_for(workload.trainer_boxes(trainer), workload.engine_dtype, "cpu"))
        copies.append(_plan(seat, trainer, buffers[-1]))

    def update() -> None:
        arrivals = [group.broadcast(b, 0) for group, b in zip(groups, buffers, strict=True)]
        for arrival, copy in zip(arrivals, copies, strict=True):
            arrival.wait()
            copy()

    return update
