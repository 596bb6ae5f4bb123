"""Pieces in poisoned memory, fenced by guard bytes, and what they should hold."""

import math
from dataclasses import dataclass, replace

import librefit
import torch
from backends import HOST
from helpers import bits, poisoned, values

GUARD_BYTES = 64


@dataclass(frozen=True)
class Part:
    """Describes a piece, so that a rank in any process can make it."""

    name: str
    shape: tuple
    gpu: int | None = HOST
    dtype: torch.dtype = torch.bfloat16
    box: tuple | None = None
    """Slices of the whole tensor. None is all of it."""
    strides: tuple | None = None
    """None is dense."""
    skew: int = 0
    """Bytes past an aligned address."""
    allocator: str = "torch"
    origin: torch.dtype | None = None
    """The trainer's type, if it is another."""
    copy_of: str | None = None
    """The name whose values it has, if it is another."""
    aliases: tuple = ()
    """Further names for the same view."""

    @property
    def slices(self):
        return self.box or tuple(slice(0, size) for size in self.shape)

    @property
    def extent(self):
        return tuple(piece.stop - piece.start for piece in self.slices)

    @property
    def nbytes(self):
        return math.prod(self.extent) * self.dtype.itemsize

    def shard(self, dim, index, count, **changes):
        """As `torch.chunk` cuts it, so the last shards may be short or empty."""
        size, box = self.shape[dim], list(self.slices)
        step = -(-size // count)
        box[dim] = slice(min(index * step, size), min((index + 1) * step, size))
        return replace(self, box=tuple(box), **changes)

    def values(self, version):
        whole = values(self.copy_of or self.name, self.shape, version, self.origin or self.dtype)
        return whole[self.slices].to(self.dtype)


def on(gpu, parts, **changes):
    return [replace(part, gpu=gpu, **changes) for part in parts]


class Holding:
    """A part's memory. Version None stands for poison."""

    def __init__(self, part, memory):
        self.part, self.memory = part, memory
        self._strides = part.strides or torch.empty(part.extent, device="meta").stride()
        span = 1 + sum(max(n - 1, 0) * by for n, by in zip(part.extent, self._strides, strict=True))
        size = span * part.dtype.itemsize + 2 * GUARD_BYTES
        self.flat = memory.allocate(size, part.skew, part.allocator)
        view, offset = self._view(self.flat), [piece.start for piece in part.slices]
        self.pieces = [
            librefit.Piece(name, view, shape=part.shape, offset=offset)
            for name in (part.name, *part.aliases)
        ]

    def _view(self, flat):
        dtype = self.part.dtype
        start = GUARD_BYTES // dtype.itemsize
        return flat.view(dtype).as_strided(self.part.extent, self._strides, start)

    def image(self, version):
        """All of its bytes, gaps and guards too, as they are at that version."""
        flat = poisoned(self.flat.shape, torch.uint8)
        if version is not None:
            bits(self._view(flat)).copy_(bits(self.part.values(version)))
        return flat

    def fill(self, version, delay=0):
        self.memory.write(self.flat, self.image(version), delay)

    def check(self, version):
        wrong = (self.memory.read(self.flat) != self.image(version)).nonzero()
        assert len(wrong) == 0, (
            f"{len(wrong)} bytes differ from version {version}, the first at "
            f"{wrong[0].item() - GUARD_BYTES} of {self.part}"
        )
