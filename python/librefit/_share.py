"""Moving a trainer's tensors into a region, so that receivers can read them directly."""

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch

from librefit import _dtensor, _native, _storage
from librefit._errors import UsageError
from librefit._pieces import Piece, Source, resolve
from librefit._survey import check_memory

_ALIGNMENT = {"cpu": 64, "cuda": 512}  # as PyTorch's own allocators
_CACHED_BYTES = 128 << 20  # of moved GPU storages, before PyTorch is made to give them back


class _Allotment:
    """A range of a region. Its memory is given back when the last storage in it is freed."""

    def __init__(self, region: _native.Region, offset: int, size: int) -> None:
        self.region, self.offset, self.size = region, offset, size
        self.former_homes: list[torch.UntypedStorage] = []

    def __del__(self) -> None:
        self.region.discard(self.offset, self.size)


@dataclass
class _Span:
    """Storages that overlap in memory, and so must move together."""

    begin: int
    end: int
    storages: list[torch.UntypedStorage]


# By the address of a storage that `share` has placed.
_allotments: weakref.WeakValueDictionary[int, _Allotment] = weakref.WeakValueDictionary()


def share(tensors: Source | torch.Tensor | Iterable[torch.Tensor]) -> None:
    """Move tensors into memory that receivers can map, which enables the direct route.

    Takes what `Sender` takes, or plain tensors. Values, views, ties and optimizer state are
    kept. Storages move one at a time, and cannot be resized afterwards. Calling it again moves
    only what is new.
    """
    storages = _movable_storages(tensors)
    mover = _storage.make_mover(storages)
    for device in {storage.device for storage in storages}:
        spans = _merge([storage for storage in storages if storage.device == device])
        storages = [storage for storage in storages if storage.device != device]
        spans = [span for span in spans if all(map(mover.can_move, span.storages))]
        if spans:
            _fill_region(spans, device, mover)


def _fill_region(spans: list[_Span], device: torch.device, mover: _storage.Mover) -> None:
    alignment = _ALIGNMENT[device.type]
    sizes = [-(-(span.end - span.begin) // alignment) * alignment for span in spans]
    region = _native.Region(_storage.memory_of(device), sum(sizes))
    offset = released = 0
    for span, size in zip(spans, sizes, strict=True):
        _move(span, _Allotment(region, offset, size), mover)
        offset += size
        if device.type == "cuda" and (offset - released > _CACHED_BYTES or span is spans[-1]):
            torch.cuda.empty_cache()
            released = offset


def _movable_storages(source: object) -> list[torch.UntypedStorage]:
    items = [source] if isinstance(source, torch.Tensor) else resolve(source)
    named = items.items() if isinstance(items, Mapping) else enumerate(items)
    storages = {}
    for name, item in named:
        if isinstance(item, Piece):
            name, item = item.name, item.tensor
        if not isinstance(item, torch.Tensor):
            raise UsageError(f"'{name}' is a {type(item).__name__}, not a tensor")
        view, _ = _dtensor.unwrap(item)
        check_memory(str(name), view)
        storage = view.untyped_storage()
        # Moving memory that other processes share would cut them off without a word.
        foreign = view.is_cpu and storage.is_shared()
        if view.numel() and not foreign and storage.data_ptr() not in _allotments:
            storages[storage._cdata] = storage
    return list(storages.values())


def _merge(storages: list[torch.UntypedStorage]) -> list[_Span]:
    """Group the storages into spans, keeping their order so that an update reads in sequence."""
    spans: list[_Span] = []
    for storage in sorted(storages, key=torch.UntypedStorage.data_ptr):
        begin = storage.data_ptr()
        if not spans or begin >= spans[-1].end:
            spans.append(_Span(begin, begin, []))
        spans[-1].end = max(spans[-1].end, begin + storage.nbytes())
        spans[-1].storages.append(storage)
    position = {storage._cdata: index for index, storage in enumerate(storages)}
    return sorted(spans, key=lambda span: position[span.storages[0]._cdata])


def _move(span: _Span, allotment: _Allotment, mover: _storage.Mover) -> None:
    region = allotment.region
    region.store(allotment.offset, span.begin, span.end - span.begin)
    while span.storages:
        storage = span.storages.pop()
        address = region.address() + allotment.offset + storage.data_ptr() - span.begin
        home = _storage.wrap(address, storage.nbytes(), storage.device, allotment)
        former = mover.move(storage, home)
        # NumPy or the like may still point at the old memory.
        if not former.resizable() and former.device.type == "cpu":
            allotment.former_homes.append(former)
        _allotments[address] = allotment
