"""Strided views as plain numbers, and the boxes that they stand for."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch


class View(NamedTuple):
    """Some elements of a base tensor. `offset` counts from the base's first element."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def of(tensor: torch.Tensor, base: torch.Tensor | None = None) -> "View":
        offset = 0 if base is None else int(tensor.storage_offset() - base.storage_offset())
        return View(tuple(tensor.shape), tensor.stride(), offset)

    def cut(self, base: torch.Tensor) -> torch.Tensor:
        return base.data.as_strided(self.shape, self.strides, base.storage_offset() + self.offset)


class Box(NamedTuple):
    start: tuple[int, ...]
    extent: tuple[int, ...]
    axes: dict[int, int]
    """For each of the base's dimensions that the view runs along, the view's dimension."""

    def cut(self, whole: torch.Tensor) -> torch.Tensor:
        spans = zip(self.start, self.extent, strict=True)
        return whole[tuple(slice(start, start + size) for start, size in spans)]

    def arrange(self, twin: View) -> View:
        """Give the box's shape to a view that has the shape of the one the box was found from."""
        dims = range(len(self.extent))
        strides = (twin.strides[self.axes[dim]] if dim in self.axes else 1 for dim in dims)
        return View(self.extent, tuple(strides), twin.offset)


def find_box(view: View, base: View) -> Box | None:
    """Return the box of `base` that `view` holds, or None if its elements do not form one."""
    dim_of = {stride: dim for dim, stride in enumerate(base.strides) if base.shape[dim] > 1}
    start, extent, rest = [0] * len(base.shape), [1] * len(base.shape), view.offset
    for stride in sorted(dim_of, reverse=True):
        start[dim_of[stride]], rest = divmod(rest, stride)
    axes: dict[int, int] = {}
    for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        if size == 1:
            continue
        dim = dim_of.get(stride)
        if dim is None or dim in axes or start[dim] + size > base.shape[dim]:
            return None
        axes[dim], extent[dim] = axis, size
    return None if rest else Box(tuple(start), tuple(extent), axes)


def count_covered(views: Iterable[View], base: View) -> int:
    """Count the elements of `base` that lie in at least one of the views."""
    distinct = set(views)
    if base in distinct:
        return math.prod(base.shape)
    boxes = [box for view in distinct if (box := find_box(view, base))]
    if len(boxes) == len(distinct):
        return _volume_of_union(boxes) if boxes else 0
    mask = torch.empty_strided(base.shape, base.strides, dtype=torch.bool, device="cpu").zero_()
    for view in distinct:
        view.cut(mask).fill_(True)
    return int(mask.count_nonzero())


def _volume_of_union(boxes: Sequence[Box]) -> int:
    """Mark cells of the grid that the boxes' faces make, which is far smaller than the tensor."""
    dims = range(len(boxes[0].start))
    faces = [
        sorted({box.start[dim] + end for box in boxes for end in (0, box.extent[dim])})
        for dim in dims
    ]
    cell_at = [{face: cell for cell, face in enumerate(row)} for row in faces]
    grid = torch.zeros([len(row) - 1 for row in faces], dtype=torch.int64, device="cpu")
    for start, extent, _ in boxes:
        cells = (slice(cell_at[d][start[d]], cell_at[d][start[d] + extent[d]]) for d in dims)
        grid[tuple(cells)] = 1
    for row in reversed(faces):
        grid = (grid * torch.tensor(row, device="cpu").diff()).sum(-1)
    return int(grid)
