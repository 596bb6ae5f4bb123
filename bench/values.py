"""Tensors whose every element any process can tell from a name and a version."""

import zlib
from collections.abc import Mapping

import torch

from bench.workloads import Box, Boxes

Tensors = Mapping[str, torch.Tensor]

# Primes, so that no slip by rows, tiles or buckets lands on equal values.
_STARTS, _ROW_STEP, _VERSION_STEP = 65_521, 13, 7919
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(_INTEGERS[tensor.element_size()])


def identical(tensor: torch.Tensor, expected: torch.Tensor) -> bool:
    return tensor.dtype == expected.dtype and torch.equal(bits(tensor), bits(expected))


def flip_a_bit(tensors: Tensors) -> None:
    """Make the smallest change that a check must find, in the last element."""
    last = [tensor for tensor in tensors.values() if tensor.numel()][-1]
    bits(last)[(-1,) * last.dim()] ^= 1


class Values:
    """Each row of each tensor is a stretch of one short random tape, which each version shifts.

    PyTorch rounds the tape to `origin`, the trainer's type, and then to `dtype`. A name that is not
    in `boxes` stands for a whole tensor, no larger than those.
    """

    def __init__(self, boxes: Boxes, origin: torch.dtype, dtype: torch.dtype, device: str) -> None:
        reach = max(_ROW_STEP * shape[0] + shape[-1] for shape in {b.shape for b in boxes.values()})
        generator = torch.Generator().manual_seed(0)
        reel = torch.randn(reach + 2 * _STARTS, dtype=torch.float64, generator=generator)
        self._reel = reel.to(origin).to(dtype).to(device)
        self._tape = torch.empty_like(self._reel[_STARTS:])
        self._boxes = boxes
        self._stretches: dict[str, torch.Tensor] = {}

    @torch.no_grad()
    def write(self, tensors: Tensors, version: int) -> None:
        self._wind(version)
        for name, tensor in tensors.items():
            tensor.copy_(self._stretch(name, tensor))

    def check(self, tensors: Tensors, version: int) -> None:
        self._wind(version)
        for name, tensor in tensors.items():
            if not identical(tensor, self._stretch(name, tensor)):
                raise AssertionError(f"'{name}' does not hold version {version}")

    def _wind(self, version: int) -> None:
        shift = _VERSION_STEP * version % _STARTS
        self._tape.copy_(self._reel[shift : shift + len(self._tape)])

    def _stretch(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if name not in self._stretches:
            box = self._boxes.get(name) or Box.of(tuple(tensor.shape))
            strides = (_ROW_STEP, 1)[-len(box.shape) :]
            start = zlib.crc32(name.encode()) % _STARTS
            start += sum(at * stride for at, stride in zip(box.offset, strides, strict=True))
            self._stretches[name] = self._tape.as_strided(box.extent, strides, start)
        return self._stretches[name]
