"""Streams of whole tensors, and what may be said of one beforehand."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import torch

from librefit import _delivery, _native
from librefit._pieces import check_entry

Tensors: TypeAlias = Iterable[tuple[str, torch.Tensor]] | Mapping[str, torch.Tensor]


class Stream(Iterator[tuple[str, torch.Tensor]]):
    """(name, whole tensor) pairs, with an outline of them that engine adapters need beforehand.

    Only the names, shapes and types of the `outline` are read, so its tensors may be DTensors or on
    the meta device.
    """

    def __init__(self, tensors: Tensors, outline: Mapping[str, torch.Tensor] | None = None) -> None:
        if outline is None:
            outline = tensors if isinstance(tensors, Mapping) else getattr(tensors, "outline", {})
        self._items = iter(tensors.items() if isinstance(tensors, Mapping) else tensors)
        self.outline: Mapping[str, torch.Tensor] = outline

    def __next__(self) -> tuple[str, torch.Tensor]:
        return next(self._items)


def describe_outline(stream: Stream) -> list[_native.Delivered]:
    for name, tensor in stream.outline.items():
        check_entry(name, tensor)
    return [
        (name, _delivery.code_of(tensor.dtype), tuple(tensor.shape), 0)
        for name, tensor in stream.outline.items()
    ]
