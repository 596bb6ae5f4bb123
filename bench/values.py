"""Tensors whose every element any process can tell from a name and a version."""

import zlib
from collections.abc import Mapping

import torch

Tensors = Mapping[str, torch.Tensor]

_PERIOD = 1_000_003  # a prime, so that no slip by rows, tiles or buckets lands on equal values
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().view(_INTEGERS[tensor.element_size()])


def identical(tensor: torch.Tensor, expected: torch.Tensor) -> bool:
    return tensor.dtype == expected.dtype and torch.equal(bits(tensor), bits(expected))


class Values:
    """Each version of each tensor is a stretch of one random tape, so making it costs nothing.

    The tape is rounded to `origin`, the trainer's type, and then to the type of `tensors`.
    """

    def __init__(self, tensors: Tensors, origin: torch.dtype) -> None:
        largest = max(tensors.values(), key=torch.Tensor.numel)
        period = torch.randn(_PERIOD, generator=torch.Generator().manual_seed(0))
        period = period.to(origin).to(largest.dtype).to(largest.device)
        self._tape = period.repeat(largest.numel() // _PERIOD + 2)

    def write(self, tensors: Tensors, version: int) -> None:
        for name, tensor in tensors.items():
            tensor.detach().copy_(self._stretch(name, tensor, version))

    def check(self, tensors: Tensors, version: int) -> None:
        for name, tensor in tensors.items():
            if not identical(tensor, self._stretch(name, tensor, version)):
                raise AssertionError(f"'{name}' does not hold version {version}")

    def _stretch(self, name: str, tensor: torch.Tensor, version: int) -> torch.Tensor:
        start = (zlib.crc32(name.encode()) + 7919 * version) % _PERIOD
        return self._tape[start : start + tensor.numel()].view(tensor.shape)
