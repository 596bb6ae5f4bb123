"""A dry run of the engine's loader on meta tensors, which shows what it does with each name."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from librefit.engines._host import Host
from librefit.engines._slots import Slot, empty_as, tables
from librefit.engines._views import View

Origin: TypeAlias = str | Slot
"""A checkpoint name, or one of the engine's tensors."""

_aten = torch.ops.aten
_FILLS = {_aten.fill_.Scalar, _aten.fill_.Tensor, _aten.zero_.default}
_READ_NO_VALUES = {
    _aten.empty_like,
    _aten.full_like,
    _aten.ones_like,
    _aten.zeros_like,
    _aten.new_empty,
    _aten.new_full,
    _aten.new_ones,
    _aten.new_zeros,
}
_MOST_REJECTIONS = 10


class Copy(NamedTuple):
    name: str
    source: View
    target: View


class Fill(NamedTuple):
    value: float
    target: View


@dataclass
class Trace:
    copies: dict[Slot, list[Copy]] = field(default_factory=lambda: defaultdict(list))
    fills: dict[Slot, list[Fill]] = field(default_factory=lambda: defaultdict(list))
    written: dict[Slot, list[View]] = field(default_factory=lambda: defaultdict(list))
    """Every write: the copies, the fills and the rest."""
    tangles: list[tuple[frozenset[Origin], str]] = field(default_factory=list)
    """What took part in something other than a copy or a fill, and what that was."""
    revisited: set[Slot] = field(default_factory=set)
    """What the loader came back to after its names had passed, as it may on every call."""
    rejected: dict[str, str] = field(default_factory=dict)
    """The names at which the loader raised, with its errors."""


def trace_loader(host: Host, slots: Sequence[Slot], sources: Mapping[str, torch.Tensor]) -> Trace:
    """Run the loader on meta `sources`. The model is left exactly as it was."""
    rejected: dict[str, str] = {}
    while True:
        recorder = _Recorder(host.device)
        try:
            recorder.run(host, slots, {n: t for n, t in sources.items() if n not in rejected})
        except Exception as error:
            culprit = recorder.last_name
            rejected[culprit or "the checkpoint"] = f"{type(error).__name__}: {error}"
            if culprit and len(rejected) < _MOST_REJECTIONS:
                continue
            return Trace(rejected=rejected)
        recorder.trace.rejected = rejected
        return recorder.trace


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _written_by(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    return _tensors(
        [
            args[index] if index < len(args) else kwargs.get(argument.name)
            for index, argument in enumerate(op._schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]
    )


@contextmanager
def _attributes_restored(model: torch.nn.Module) -> Iterator[None]:
    saved = [(table, dict(table)) for module in model.modules() for table in tables(module)]
    try:
        yield
    finally:
        for table, entries in saved:
            table.clear()
            table.update(entries)


@contextmanager
def _warnings_muted() -> Iterator[None]:
    """Loaders warn of each tensor in the trainer's type, which a real load will have cast."""
    former = logging.root.manager.disable
    logging.disable(max(former, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(former)


class _Recorder(TorchDispatchMode):
    """Follows values by their storage, and lets no write reach the engine's memory."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.trace = Trace()
        self.last_name: str | None = None
        self._device = device
        self._sources: dict[int, tuple[str, torch.Tensor]] = {}
        self._slots: dict[int, list[tuple[Slot, torch.Tensor]]] = defaultdict(list)
        # Each tensor is kept so that its storage's id is not reused.
        self._derived: dict[int, tuple[frozenset[Origin], torch.Tensor]] = {}
        self._peeked: frozenset[Origin] = frozenset()
        self._loading: set[Slot] | None = None

    def run(self, host: Host, slots: Sequence[Slot], sources: Mapping[str, torch.Tensor]) -> None:
        self._sources = {_storage(tensor): (name, tensor) for name, tensor in sources.items()}
        with _attributes_restored(host.model), torch.inference_mode(False), torch.no_grad():
            # Buffers stay real, since loaders read expert maps. A loader may also have cached
            # the live parameters.
            for slot in filter(Slot.fits, slots):
                self._watch(slot, slot.live())
            parameters = [slot for slot in slots if slot.is_parameter]
            for slot in parameters:
                self._watch(slot, slot.put(empty_as(slot.template, "meta")))
            with _warnings_muted(), self:
                host.load(self._feed(sources))
            self._find_rebound(parameters)
            self._find_kept(host.model)

    def _watch(self, slot: Slot, tensor: torch.Tensor) -> None:
        self._slots[_storage(tensor)].append((slot, tensor.data))

    def _feed(self, sources: Mapping[str, torch.Tensor]) -> Iterator[tuple[str, torch.Tensor]]:
        for name, tensor in sources.items():
            self.last_name, self._loading = name, set()
            yield name, tensor.detach()
        self.last_name = self._loading = None

    def _find_rebound(self, parameters: Sequence[Slot]) -> None:
        for slot in parameters:
            new = slot.live()
            if isinstance(new, torch.Tensor) and self._slot_of(new)[0] is not slot:
                self.trace.written[slot].append(View.of(slot.template))
                self._tangle(self._origins(new) | {slot}, "the loader replaces the parameter")

    def _find_kept(self, model: torch.nn.Module) -> None:
        for module in model.modules():
            for value in vars(module).values():
                if isinstance(value, torch.Tensor) and _storage(value) in self._sources:
                    self._tangle(self._origins(value), "the loader keeps the tensor")

    def _slot_of(self, tensor: torch.Tensor) -> tuple[Slot | None, View]:
        """Return the slot that a view lies in, and where. It is all of it if the types differ."""
        begin = tensor.storage_offset() * tensor.element_size()
        below = [
            (slot, base)
            for slot, base in self._slots.get(_storage(tensor), ())
            if base.storage_offset() * base.element_size() <= begin
        ]
        if not below:
            return None, View.of(tensor)
        slot, base = max(below, key=lambda pair: (pair[1].storage_offset(), pair[0].is_parameter))
        return slot, View.of(tensor, base) if tensor.dtype == base.dtype else View.of(base)

    def _origins(self, tensor: torch.Tensor) -> frozenset[Origin]:
        storage = _storage(tensor)
        if storage in self._derived:
            return self._derived[storage][0]
        if storage in self._sources:
            return frozenset([self._sources[storage][0]])
        slot, _ = self._slot_of(tensor)
        is_weight = slot and (slot.is_parameter or slot in self.trace.written)
        return frozenset([slot] if slot and is_weight else [])

    def _tangle(self, origins: frozenset[Origin], why: str) -> None:
        if origins:
            self.trace.tangles.append((origins, why))

    def _wrote(self, slot: Slot, view: View) -> None:
        self.trace.written[slot].append(view)
        if self._loading is not None:
            self._loading.add(slot)
        if self._peeked:
            self._tangle(self._peeked | {slot}, "the loader looks at the values")
            self._peeked = frozenset()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or op.overloadpacket in _READ_NO_VALUES or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if op is _aten.copy_.default and self._record_copy(args[0], args[1]):
            return args[0]
        if op in _FILLS and self._record_fill(*args):
            return args[0]
        return self._record_computation(op, args, kwargs)

    def _record_copy(self, target: torch.Tensor, source: torch.Tensor) -> bool:
        source = source.expand(target.shape)  # raises, as the real copy would
        if target.numel() == 0:
            return True
        slot, view = self._slot_of(target)
        name, whole = self._sources.get(_storage(source), (None, source))
        if slot is None or name is None or _storage(source) in self._derived:
            return False
        if (target.dtype, source.dtype) != (slot.template.dtype, whole.dtype):
            return False
        self.trace.copies[slot].append(Copy(name, View.of(source, whole), view))
        self._wrote(slot, view)
        return True

    def _record_fill(self, target: torch.Tensor, value: Any = 0) -> bool:
        if target.numel() == 0:
            return True
        slot, view = self._slot_of(target)
        if slot is None or target.dtype != slot.template.dtype or isinstance(value, torch.Tensor):
            return False
        self.trace.fills[slot].append(Fill(value, view))
        self._wrote(slot, view)
        return True

    def _record_computation(self, op: Any, args: Any, kwargs: Any) -> Any:
        inputs, written = _tensors((args, kwargs)), _written_by(op, args, kwargs)
        targets = [(slot, view) for slot, view in map(self._slot_of, written) if slot]
        origins = frozenset[Origin]().union(*map(self._origins, inputs), (s for s, _ in targets))
        if not origins and not any(tensor.is_meta for tensor in inputs):
            return op(*args, **kwargs)

        self._tangle(origins, f"the loader computes with it ({op.overloadpacket.__name__})")
        read = origins.difference(slot for slot, _ in targets)
        if any(isinstance(origin, str) for origin in read):
            for slot, view in targets:
                self._wrote(slot, view)
        else:
            for slot, view in targets:
                self.trace.written[slot].append(view)
        visited = {origin for origin in origins if isinstance(origin, Slot)}
        self.trace.revisited |= visited - (self._loading or set())

        if written:
            result = written[0] if len(op._schema.returns) == 1 else tuple(written)
        else:
            result = self._pretend(op, args, kwargs)
        for tensor in _tensors(result):
            if self._slot_of(tensor)[0] is None:
                self._derived[_storage(tensor)] = (origins, tensor)
        if not _tensors(result):
            self._peeked |= origins
        return result if op._schema.returns else None

    def _pretend(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Return what the operation would, with meta tensors for tensors."""

        def on_meta(tree: Any) -> Any:
            return tree_map_only(torch.Tensor, lambda tensor: empty_as(tensor, "meta"), tree)

        def zeros(tensor: torch.Tensor) -> torch.Tensor:
            return torch.zeros_like(tensor, device=self._device) if tensor.is_meta else tensor

        try:
            where = {"device": "meta"} if "device" in kwargs else {}
            return op(*on_meta(args), **on_meta(kwargs) | where)
        except RuntimeError:  # it needs values, or has no meta kernel
            args, kwargs = tree_map_only(torch.Tensor, zeros, (args, kwargs))
            return on_meta(op(*args, **kwargs))
