"""Packed double buckets, as in NeMo RL: one is packed while the engine copies out of the other.

Several trainer ranks gather each tensor whole, and each serves some of the engine's ranks. As in
NeMo RL, each bucket's handle is sent and opened anew. This version is otherwise more generous: it
keeps its buckets and its layout between updates, casts and gathers straight into a bucket, and
never collects garbage or empties PyTorch's cache.
"""

import math
from collections.abc import Iterator

import torch
import torch.distributed as dist

from bench.methods.seat import Details, Seat

SHARE_OF_FREE_MEMORY = 0.3
ALIGNMENT_BYTES = 512


def grouped(sizes: dict[str, int], capacity: int, alignment: int = 1) -> Iterator[dict[str, slice]]:
    """Lay tensors out in order, in groups of `capacity` elements or of one tensor."""
    group: dict[str, slice] = {}
    used = 0
    for name, size in sizes.items():
        if group and used + size > capacity:
            yield group
            group, used = {}, 0
        group[name] = slice(used, used + size)
        used += -(-size // alignment) * alignment
    yield group


class Packer:
    def __init__(self, seat: Seat) -> None:
        self._seat, self._ranks = seat, seat.workload.trainers
        self._pipes = seat.pipes[seat.rank :: self._ranks]
        self._allocate()
        if self._ranks > 1:
            backend, store = seat.device.backend(self._ranks), f"file://{seat.venue.folder}/packers"
            dist.init_process_group(backend, store, rank=seat.rank, world_size=self._ranks)

    def __call__(self) -> Details:
        for turn, group in enumerate(self._groups):
            bucket = self._buckets[turn % 2]
            for name, place in group.items():
                self._gather(bucket[place], self._seat.tensors[name].view(-1))
            self._seat.device.synchronize()
            self._announce((bucket, group), after_answer=turn > 0)
        self._announce(None, after_answer=True)
        return {"staging_bytes": sum(bucket.nbytes for bucket in self._buckets)}

    def _gather(self, whole: torch.Tensor, shard: torch.Tensor) -> None:
        if self._ranks == 1:
            whole.copy_(shard)
            return
        own = whole.view(self._ranks, -1)[self._seat.rank]
        own[: len(shard)].copy_(shard)
        dist.all_gather_into_tensor(whole, own)

    def _announce(self, message: object, after_answer: bool) -> None:
        for pipe in self._pipes:
            if after_answer:
                pipe.recv()
            pipe.send(message)

    def _allocate(self) -> None:
        seat, dtype = self._seat, self._seat.workload.engine_dtype
        # The first rank's shard is the largest, and the others are padded to it.
        shards = seat.workload.trainer_boxes(0)
        sizes = {name: self._ranks * box.elements for name, box in shards.items()}
        allowed = int(SHARE_OF_FREE_MEMORY * seat.device.free_bytes()) // 2 // dtype.itemsize
        # Buckets that could hold a small model whole would overlap nothing.
        capacity = max(min(allowed, sum(sizes.values()) // 4), *sizes.values())
        self._groups = list(grouped(sizes, capacity, ALIGNMENT_BYTES // dtype.itemsize))
        self._buckets = [
            torch.zeros(capacity, dtype=dtype, device=seat.device.name) for _ in range(2)
        ]


class Unpacker:
    """With `keep_mapped` it holds on to the buckets, so PyTorch opens each handle only once."""

    def __init__(self, seat: Seat, keep_mapped: bool = False) -> None:
        self._seat, self._keep_mapped = seat, keep_mapped
        self._pipe = seat.pipes[seat.rank % seat.workload.trainers]
        self._kept: dict[int, torch.Tensor] = {}
        self._slices = {}  # the size, strides and start of this rank's part of each whole tensor
        for name, box in seat.boxes.items():
            strides = [math.prod(box.shape[dim + 1 :]) for dim in range(len(box.shape))]
            start = sum(at * stride for at, stride in zip(box.offset, strides, strict=True))
            self._slices[name] = box.extent, strides, start

    def __call__(self) -> None:
        while self._unpack():
            self._pipe.send(None)

    def _unpack(self) -> bool:
        """Copy one bucket out and let go of it. Return False at the end of the update."""
        if (message := self._pipe.recv()) is None:
            return False
        bucket, group = message
        for name, place in group.items():
            size, strides, start = self._slices[name]
            self._seat.tensors[name].copy_(bucket.as_strided(size, strides, place.start + start))
        self._seat.device.synchronize()
        if self._keep_mapped:
            self._kept[bucket.data_ptr()] = bucket
        return True
