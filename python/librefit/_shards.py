"""Cutting what a rank holds of a parameter into views of checkpoint tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import torch

if TYPE_CHECKING:
    from librefit._native import InPlace

USE_A_STREAM = "send whole tensors as a stream instead, with push(tensors=...)"


class Shard(NamedTuple):
    """The elements that this rank holds of a parameter of `shape`."""

    local: torch.Tensor
    shape: tuple[int, ...]
    runs: Sequence[Sequence[range]]
    """For each dimension, the parameter's indexes that `local` holds, in its order."""

    @classmethod
    def whole(cls, tensor: torch.Tensor) -> Shard:
        return cls(tensor, tuple(tensor.shape), [[range(size)] for size in tensor.shape])


class Part(NamedTuple):
    """A box of a parameter, which is the box at `offset` of the checkpoint tensor `name`."""

    name: str
    shape: tuple[int, ...]
    offset: tuple[int, ...]
    box: Sequence[range]
    dims: Sequence[int]
    """The parameter's dimension for each of the checkpoint's. Along any other the box is 1 long."""


Divider: TypeAlias = Callable[[Mapping[str, Shard]], Iterable[tuple[Shard, Part]]]


class Adapted(dict[str, torch.Tensor]):
    """A framework's parameters under its own names, and how they divide into checkpoint tensors.

    Only the parameters are watched, and `divide` is called when they change. No view is kept
    between updates, since it would hold on to memory that the trainer has moved out of.
    """

    def __init__(self, tensors: Mapping[str, torch.Tensor], divide: Divider) -> None:
        super().__init__(tensors)
        self.divide = divide


def cut(shard: Shard, part: Part) -> Iterator[InPlace]:
    """Yield a piece for each box that the shard and the part have in common."""
    local = shard.local.detach()
    strides = local.stride()
    for overlaps in itertools.product(*map(_overlaps, shard.runs, part.box)):
        skipped = sum(each.in_shard * step for each, step in zip(overlaps, strides, strict=True))
        view = local.as_strided(
            [overlaps[dim].length for dim in part.dims],
            [strides[dim] for dim in part.dims],
            local.storage_offset() + skipped,
        )
        starts = zip(part.offset, part.dims, strict=True)
        yield part.name, view, part.shape, tuple(at + overlaps[dim].in_box for at, dim in starts)


class _Overlap(NamedTuple):
    in_shard: int
    in_box: int
    length: int


def _overlaps(runs: Sequence[range], box: range) -> Iterator[_Overlap]:
    position = 0
    for run in runs:
        start, stop = max(run.start, box.start), min(run.stop, box.stop)
        if start < stop:
            yield _Overlap(position + start - run.start, start - box.start, stop - start)
        position += len(run)


def chunk(runs: Sequence[range], index: int, count: int, groups: int = 1) -> list[range]:
    """Return chunk `index` of `count` of each of `groups` chunks of the runs, laid end to end.

    It cuts as torch.chunk does, so the last chunks may be short or empty.
    """
    if groups > 1:
        return [
            run
            for group in range(groups)
            for run in chunk(chunk(runs, group, groups), index, count)
        ]
    size = -(-sum(map(len, runs)) // count)
    start, kept = index * size, []
    for run in runs:
        kept.append(run[max(start, 0) : max(start + size, 0)])
        start -= len(run)
    return [run for run in kept if run]
