"""What a method is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection

import torch

from bench.devices import Device
from bench.values import Tensors

Update = Callable[[], int]


@dataclass(frozen=True)
class Seat:
    device: Device
    tensors: Tensors
    engine_dtype: torch.dtype
    endpoint: str
    pipe: Connection
    """To the other side. A tensor sent through it travels as PyTorch's IPC handle."""

    def groups(self, capacity: int, alignment: int = 1) -> Iterator[dict[str, slice]]:
        """Lay the tensors out in order, in groups of `capacity` elements or of one tensor."""
        group: dict[str, slice] = {}
        used = 0
        for name, tensor in self.tensors.items():
            if group and used + tensor.numel() > capacity:
                yield group
                group, used = {}, 0
            group[name] = slice(used, used + tensor.numel())
            used += -(-tensor.numel() // alignment) * alignment
        yield group
