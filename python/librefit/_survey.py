"""Looking at a source's tensors afresh on each update, and describing them if they changed."""

from __future__ import annotations

import functools
from array import array
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import torch

from librefit import _delivery, _dtensor, _native, _storage
from librefit._delivery import Delivery
from librefit._errors import UsageError
from librefit._pieces import Piece, Source, check_entry, resolve

if TYPE_CHECKING:
    from librefit._native import Described, Sight

# The shape and offset that a piece gives.
_Box: TypeAlias = tuple[Any, Any]
_PLAIN = {torch.Tensor, torch.nn.Parameter}


class _Places(NamedTuple):
    """Where a list of views belongs. It is kept in columns so that comparing it is quick."""

    names: list[str]
    boxes: list[_Box] | None
    specs: list[Any] | None
    """For each view its DTensor's spec or None, unless all are plain tensors."""
    deliveries: list[Delivery]


class Survey:
    """Remembers how a source's tensors lay at the last look."""

    def __init__(self, source: Source | None, skip: list[str]) -> None:
        self._source = source
        self._wanted = functools.cache(lambda name: not any(fnmatchcase(name, s) for s in skip))
        self._skips = bool(skip)
        self._pieces: list[Piece | Delivery] | None = None
        self._flat: tuple[_Places, list[torch.Tensor]] = (_Places([], None, None, []), [])
        self._seen: tuple[bytes, _Places] | None = None
        self._hints = b""
        self.deliveries: list[Delivery] = []
        """As of the last description, in which they come first."""

    def forget(self) -> None:
        """Make the next look describe everything."""
        self._seen = None

    def look(self) -> Sight:
        """Return the tensors, and their pieces unless those are as they were."""
        if self._pieces is not None and self._pieces == self._source:
            places, views = self._flat
        else:
            places, views = self._flatten()
        seen = (_native.fingerprint(views, self._hints), places)
        if seen == self._seen:
            return views, None
        described = map(
            _describe,
            places.names,
            views,
            places.boxes or repeat((None, None)),
            places.specs or repeat(None),
        )
        pieces: list[Described] = [_delivery.describe(each) for each in places.deliveries]
        pieces += [piece for piece in described if piece is not None]
        self.deliveries = places.deliveries
        self._seen, self._hints = seen, _hints(views)
        return views, pieces

    def _flatten(self) -> tuple[_Places, list[torch.Tensor]]:
        names, views, boxes, deliveries = _columns(resolve(self._source))
        if self._skips:
            wanted = list(map(self._wanted, map(str, names)))
            names, views = list(compress(names, wanted)), list(compress(views, wanted))
            boxes = boxes and list(compress(boxes, wanted))
        specs = None
        if not set(map(type, views)) <= _PLAIN:
            unwrapped = list(map(_unwrap, names, views))
            views, specs = [view for view, _ in unwrapped], [spec for _, spec in unwrapped]
        flat = _Places(names, boxes, specs, deliveries), views
        # Pieces cannot change, so while a list has the same ones it need not be read again.
        if isinstance(self._source, list) and specs is None:
            self._pieces, self._flat = list(self._source), flat
        return flat


def _hints(views: list[torch.Tensor]) -> bytes:
    addresses = (at for view in views for at in (view._cdata, _storage.identity(view)))
    return array("Q", addresses).tobytes()


def _columns(
    weights: Mapping[str, torch.Tensor] | Iterable[Any],
) -> tuple[list[str], list[torch.Tensor], list[_Box] | None, list[Delivery]]:
    if isinstance(weights, Mapping):
        return list(weights), list(weights.values()), None, []
    items: list[Any] = list(weights)
    for kind in set(map(type, items)):
        if not issubclass(kind, Piece | Delivery):
            raise UsageError(
                f"a list must hold Piece objects, not {kind.__name__}; give named tensors as a dict"
            )
    pieces = [item for item in items if isinstance(item, Piece)]
    return (
        [piece.name for piece in pieces],
        [piece.tensor for piece in pieces],
        [(piece.shape, piece.offset) for piece in pieces],
        [item for item in items if isinstance(item, Delivery)],
    )


def _unwrap(name: str, tensor: torch.Tensor) -> tuple[torch.Tensor, Any]:
    check_entry(name, tensor)
    return _dtensor.unwrap(tensor)


def _describe(name: str, view: torch.Tensor, box: _Box, spec: Any) -> Described | None:
    check_entry(name, view)
    shape, offset = box
    whole = tuple(view.shape if spec is None else spec.shape)
    shape = whole if shape is None else shape
    offset = (0,) * len(whole) if offset is None else offset
    if not len(shape) == len(offset) == len(whole):
        raise UsageError(
            f"'{name}': the view {list(whole)}, the shape {list(shape)} and the offset "
            f"{list(offset)} must have the same number of dimensions"
        )
    if spec is not None:
        start = _dtensor.shard_offset(name, view, spec)
        if start is None:
            return None
        offset = tuple(a + b for a, b in zip(offset, start, strict=True))
        if view.numel() == 0 and view.ndim != len(whole):
            view = view.new_empty((0,) * len(whole))
    check_memory(name, view)
    return name, view, shape, offset


def check_memory(name: str, view: torch.Tensor) -> None:
    """Refuse a tensor whose values are not simply the bytes that its strides point at."""
    if not (view.is_cpu or view.is_cuda):
        raise UsageError(f"'{name}' is on the device {view.device}; use the CPU or CUDA")
    if not _storage.is_plain(view):
        raise UsageError(f"'{name}' is not a plain strided tensor")
    if view.is_complex() or view.is_neg():
        raise UsageError(f"'{name}' is complex or a negated view; use view_as_real or resolve_neg")
    if view.numel() == 0:
        return
    last = sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
    if (view.storage_offset() + last + 1) * view.element_size() > view.untyped_storage().nbytes():
        raise UsageError(f"'{name}' has no memory: its storage was freed or shrunk")
