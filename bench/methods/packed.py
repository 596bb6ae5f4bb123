"""Packed double buckets, as in NeMo RL: one is packed while the engine copies out of the other.

As there, each bucket's handle is sent and opened anew. This version is otherwise more generous:
it keeps its buckets and its layout between updates, casts as it packs, and never collects garbage
or empties PyTorch's cache.
"""

import torch

from bench.methods.seat import Seat

SHARE_OF_FREE_MEMORY = 0.3
ALIGNMENT_BYTES = 512


class Packer:
    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._buckets: list[torch.Tensor] = []
        self._groups: list[dict[str, slice]] = []

    def __call__(self) -> int:
        if not self._buckets:  # only now does the engine hold its share of the memory
            self._allocate()
        seat = self._seat
        for turn, group in enumerate(self._groups):
            bucket = self._buckets[turn % 2]
            for name, place in group.items():
                bucket[place].copy_(seat.tensors[name].detach().view(-1))
            seat.device.synchronize()
            if turn:
                seat.pipe.recv()
            seat.pipe.send((bucket, group))
        seat.pipe.recv()
        seat.pipe.send(None)
        return sum(bucket.nbytes for bucket in self._buckets)

    def _allocate(self) -> None:
        seat, width = self._seat, self._seat.engine_dtype.itemsize
        sizes = [tensor.numel() for tensor in seat.tensors.values()]
        allowed = int(SHARE_OF_FREE_MEMORY * seat.device.free_bytes()) // 2 // width
        # Buckets that could hold a small model whole would overlap nothing.
        capacity = max(min(allowed, sum(sizes) // 4), *sizes)
        self._groups = list(seat.groups(capacity, ALIGNMENT_BYTES // width))
        self._buckets = [
            torch.zeros(capacity, dtype=seat.engine_dtype, device=seat.device.name)
            for _ in range(2)
        ]


class Unpacker:
    """With `keep_mapped` it holds on to the buckets, so PyTorch opens each handle only once."""

    def __init__(self, seat: Seat, keep_mapped: bool = False) -> None:
        self._seat, self._keep_mapped = seat, keep_mapped
        self._flat = {name: tensor.view(-1) for name, tensor in seat.tensors.items()}
        self._kept: dict[int, torch.Tensor] = {}

    def __call__(self) -> int:
        while self._unpack():
            self._seat.pipe.send(None)
        return 0

    def _unpack(self) -> bool:
        """Copy one bucket out and let go of it. Return False at the end of the update."""
        if (message := self._seat.pipe.recv()) is None:
            return False
        bucket, group = message
        for name, place in group.items():
            self._flat[name].copy_(bucket[place])
        self._seat.device.synchronize()
        if self._keep_mapped:
            self._kept[bucket.data_ptr()] = bucket
        return True
