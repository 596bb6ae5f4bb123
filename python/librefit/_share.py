"""Moving a trainer's tensors into regions, which receivers can read and offload can free."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch

from librefit import _dtensor, _native, _storage
from librefit._errors import UsageError
from librefit._pieces import Piece, Source, resolve_stages
from librefit._survey import check_memory

_ALIGNMENT = {"cpu": 64, "cuda": 512}  # as PyTorch's own allocators
_CACHED_BYTES = 128 << 20  # of moved GPU storages, before PyTorch is made to give them back


class Home:
    """A region, and the count of its ranges that are in use."""

    def __init__(self, device: torch.device, size: int) -> None:
        self.region = _native.Region(_storage.memory_of(device), size)
        self.device, self.size, self.tenants = device, size, 0


class Allotment:
    """A range of a region. Its memory is given back when the last storage in it is freed."""

    def __init__(self, home: Home, offset: int, size: int) -> None:
        self.home, self.offset, self.size = home, offset, size
        self.former_homes: list[torch.UntypedStorage] = []
        home.tenants += 1

    def __del__(self) -> None:
        home = self.home
        home.tenants -= 1
        home.region.discard(*((self.offset, self.size) if home.tenants else (0, home.size)))


@dataclass
class _Span:
    """Storages that overlap in memory, and so must move together."""

    begin: int
    end: int
    storages: list[torch.UntypedStorage]


# By the address of a storage that has been placed.
allotments: weakref.WeakValueDictionary[int, Allotment] = weakref.WeakValueDictionary()


def share(tensors: Source | torch.Tensor | Iterable[torch.Tensor]) -> None:
    """Move tensors into memory that receivers can map, which enables the direct route.

    Takes what `Sender` takes, or plain tensors. Values, views, ties and optimizer state are
    kept. Storages move one at a time, and cannot be resized afterwards. Calling it again moves
    only what is new.
    """
    items = [tensors] if isinstance(tensors, torch.Tensor) else resolve_stages(tensors)
    named = items.items() if isinstance(items, Mapping) else enumerate(items)
    move_in(
        (item.name, item.tensor) if isinstance(item, Piece) else (name, item)
        for name, item in named
    )


def is_frozen(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad


def move_in(named: Iterable[tuple[object, object]], vacant: Iterable[Home] = ()) -> list[Home]:
    """Move the storages that are in no region yet, and return their homes.

    Each device gets one home, and frozen parameters another so that they need be saved only once.
    A vacant home that fits is used again, with the pinned memory that it has.
    """
    groups = _movable_storages(named)
    if not groups:
        return []
    mover = _storage.make_mover(storage for group in groups.values() for storage in group)
    spare = {(home.device, home.size): home for home in vacant}
    homes = []
    while groups:
        device = next(iter(groups))
        frozen = groups[device]
        spans = [s for s in _merge(groups.pop(device)) if all(map(mover.can_move, s.storages))]
        parts = [[s for s in spans if all(map(frozen.get, s.storages)) == f] for f in (False, True)]
        del frozen
        for part in filter(None, parts):
            size = sum(_padded(span, device) for span in part)
            homes.append(
                spare.pop((device, size)) if (device, size) in spare else Home(device, size)
            )
            _fill(homes[-1], part, mover)
    return homes


def _movable_storages(
    named: Iterable[tuple[object, object]],
) -> dict[torch.device, dict[torch.UntypedStorage, bool]]:
    """Return each device's storages, with whether only frozen parameters are in each."""
    groups: dict[torch.device, dict[torch.UntypedStorage, bool]] = defaultdict(dict)
    for name, tensor in named:
        if not isinstance(tensor, torch.Tensor):
            raise UsageError(f"'{name}' is a {type(tensor).__name__}, not a tensor")
        view, _ = _dtensor.unwrap(tensor)
        check_memory(str(name), view)
        storage = view.untyped_storage()
        # Moving memory that other processes share would cut them off without a word.
        foreign = view.is_cpu and storage.is_shared()
        if view.numel() and not foreign and storage.data_ptr() not in allotments:
            group = groups[view.device]
            group[storage] = group.get(storage, True) and is_frozen(tensor)
    return groups


def _merge(storages: Iterable[torch.UntypedStorage]) -> list[_Span]:
    """Group the storages into spans, keeping their order so that an update reads in sequence."""
    position = {storage: index for index, storage in enumerate(storages)}
    spans: list[_Span] = []
    for storage in sorted(position, key=torch.UntypedStorage.data_ptr):
        begin = storage.data_ptr()
        if not spans or begin >= spans[-1].end:
            spans.append(_Span(begin, begin, []))
        spans[-1].end = max(spans[-1].end, begin + storage.nbytes())
        spans[-1].storages.append(storage)
    return sorted(spans, key=lambda span: position[span.storages[0]])


def _padded(span: _Span, device: torch.device) -> int:
    return -(-(span.end - span.begin) // _ALIGNMENT[device.type]) * _ALIGNMENT[device.type]


def _fill(home: Home, spans: list[_Span], mover: _storage.Mover) -> None:
    offset = released = 0
    for span in spans:
        size = _padded(span, home.device)
        _move(span, Allotment(home, offset, size), mover)
        offset += size
        if home.device.type == "cuda" and (offset - released > _CACHED_BYTES or span is spans[-1]):
            torch.cuda.empty_cache()
            released = offset


def _move(span: _Span, allotment: Allotment, mover: _storage.Mover) -> None:
    region = allotment.home.region
    region.store(allotment.offset, span.begin, span.end - span.begin)
    while span.storages:
        storage = span.storages.pop()
        address = region.address() + allotment.offset + storage.data_ptr() - span.begin
        former = mover.move(
            storage, _storage.wrap(address, storage.nbytes(), storage.device, allotment)
        )
        # NumPy or the like may still point at the old memory.
        if not former.resizable() and former.device.type == "cpu":
            allotment.former_homes.append(former)
        allotments[address] = allotment
