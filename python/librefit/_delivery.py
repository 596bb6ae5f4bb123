"""Delivery: whole tensors handed to the engine's own loader, one at a time."""

from __future__ import annotations

import functools
import math
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import torch

from librefit import _native, _storage
from librefit._errors import UsageError

if TYPE_CHECKING:
    from librefit._native import Delivered, Offered

_POOLED_BUFFERS = 8
_POOLED_FROM_BYTES = 128 << 10  # the allocator reuses smaller blocks by itself

Loader: TypeAlias = Callable[[Iterator[tuple[str, torch.Tensor]]], object]


@dataclass(frozen=True, slots=True)
class Delivery:
    """Asks for the whole checkpoint tensor `name`, cast to `dtype`, as a new tensor on `device`."""

    name: str
    shape: Sequence[int]
    dtype: torch.dtype
    device: torch.device | str = "cpu"

    def __post_init__(self) -> None:
        device = torch.device(self.device)
        if not isinstance(self.name, str) or not isinstance(self.dtype, torch.dtype):
            raise UsageError(f"a delivery needs a name and a torch.dtype, not {self!r}")
        if device.type not in ("cpu", "cuda"):
            raise UsageError(f"'{self.name}' cannot be delivered to the device {device}")
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        object.__setattr__(self, "shape", tuple(map(operator.index, self.shape)))
        object.__setattr__(self, "device", device)


_DTYPES = (
    "float64 float32 float16 bfloat16 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
)


@functools.cache
def code_of(dtype: torch.dtype) -> int:
    return _native.dtype(torch.empty(0, dtype=dtype, device="cpu"))


@functools.cache
def _dtypes_by_code() -> dict[int, torch.dtype]:
    return {code_of(getattr(torch, name)): getattr(torch, name) for name in _DTYPES.split()}


class Rest(Delivery):
    """Stands for every tensor of a stream, which cannot be listed beforehand."""

    def __init__(self, device: torch.device | str) -> None:
        super().__init__("*", (), torch.uint8, device)


def describe(delivery: Delivery) -> Delivered:
    code = 0 if isinstance(delivery, Rest) else code_of(delivery.dtype)
    memory = _storage.memory_of(torch.device(delivery.device))
    return delivery.name, code, tuple(delivery.shape), memory


def read_offered(tensor: Offered, device: torch.device | str) -> Delivery:
    name, shape, code = tensor
    return Delivery(name, shape, _dtypes_by_code()[code], device)


def _is_unused(buffer: torch.Tensor) -> bool:
    return _storage.users(_storage.identity(buffer)) == 1


class Buffers:
    """Memory for delivered tensors. A host buffer is used again once the loader has dropped it,
    because fresh pages cost more than the copy into them. On a GPU PyTorch's cache does that."""

    def __init__(self) -> None:
        self._recent: deque[torch.Tensor] = deque(maxlen=_POOLED_BUFFERS)

    def tensor_for(self, delivery: Delivery) -> torch.Tensor:
        size = math.prod(delivery.shape) * delivery.dtype.itemsize
        if size < _POOLED_FROM_BYTES or torch.device(delivery.device).type != "cpu":
            return torch.empty(delivery.shape, dtype=delivery.dtype, device=delivery.device)
        buffer = self._take(size)
        self._recent.append(buffer)
        return buffer.view(delivery.dtype).view(tuple(delivery.shape))

    def _take(self, size: int) -> torch.Tensor:
        for index, buffer in enumerate(self._recent):
            if buffer.numel() == size and _is_unused(buffer):
                del self._recent[index]
                return buffer
        return torch.empty(size, dtype=torch.uint8, device="cpu")

    def rest(self) -> None:
        """Between updates, keep only what the kernel may take back when it needs to."""
        unused = list(filter(_is_unused, self._recent))
        self._recent.clear()
        self._recent.extend(unused)
        for buffer in unused:
            _native.offer_pages(buffer.data_ptr(), buffer.numel())


def deliver(
    listed: Sequence[Delivery], peer: _native.Peer, buffers: Buffers
) -> Iterator[tuple[str, torch.Tensor]]:
    while parcel := peer.next():
        delivery = listed[parcel[0]]
        if isinstance(delivery, Rest):
            delivery = read_offered(parcel[1], delivery.device)
        tensor = buffers.tensor_for(delivery)
        peer.fetch(tensor.data_ptr())
        yield delivery.name, tensor
        del tensor
