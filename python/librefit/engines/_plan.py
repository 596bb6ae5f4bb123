"""One rank's way through a refit: what is written in place, what is delivered, and the loading."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice

import torch

from librefit._delivery import Delivery
from librefit._errors import RefitError
from librefit._pieces import Piece
from librefit.engines._host import Host
from librefit.engines._slots import Slot, addresses_kept, empty_as, find_slots, layout
from librefit.engines._trace import trace_loader
from librefit.engines._units import Exceptions, Unit, find_units

Weights = Iterator[tuple[str, torch.Tensor]]

# Each call of a loader walks the whole model, so small units share a call.
_LEAST_BATCH_BYTES = 32 << 20
_ON_TRIAL = "the first refit checks it against the engine's loader; later ones write it in place"
NEEDS_OUTLINE = "an engine must know a stream's tensors beforehand: give librefit.Stream an outline"
_CHANGED = "the engine's loader and post-processing give other bytes than a plain copy"


class LoadPlan:
    """Holds while the trainer's tensors and the layouts of the engine's stay the same.

    A unit is written in place once a delivery has shown that this gives the engine's own bytes.
    Either way it is post-processed once in each update, which refreshes what is derived from it.
    """

    def __init__(self, host: Host, offered: Mapping[str, Delivery], allowed: Exceptions) -> None:
        self._host, self._offered, self._allowed = host, offered, allowed
        self._slots = find_slots(host)
        self._layouts = self._live_layouts()
        sources = {
            name: torch.empty(item.shape, dtype=item.dtype, device="meta")
            for name, item in offered.items()
        }
        trace = trace_loader(host, self._slots, sources)
        self._units = find_units(trace, self._slots, sources, allowed)
        self._in_place: list[Unit] = []
        self._batches = self._batch(self._units)
        self._destination: tuple[list[int], list[Piece | Delivery]] | None = None

    def suits(self, offered: Mapping[str, Delivery], allowed: Exceptions) -> bool:
        if offered is not self._offered and _summary(offered) != _summary(self._offered):
            return False
        self._offered = offered
        return allowed == self._allowed and self._live_layouts() == self._layouts

    def _live_layouts(self) -> list[object]:
        return [layout(slot.live()) for slot in self._slots if slot.is_parameter]

    def parameters(self) -> set[str]:
        """Return the engine's names for all the parameters that a checkpoint fills."""
        return {slot.name for slot in self._slots if slot.is_parameter and slot.template.numel()}

    def written(self) -> set[str]:
        """Return the engine's names for the tensors that an update writes."""
        return {slot.name for unit in self._units for slot in unit.slots}

    def destination(self) -> list[Piece | Delivery]:
        """Return what to receive. Parameters that have moved are cut again."""
        addresses = [slot.live().data_ptr() for unit in self._in_place for slot in unit.slots]
        if self._destination is None or self._destination[0] != addresses:
            self._destination = addresses, [*self._pieces(), *self._deliveries()]
        return self._destination[1]

    def _pieces(self) -> Iterator[Piece]:
        for unit in self._in_place:
            for name, placements in unit.placements.items():
                shape = self._offered[name].shape
                for box, slot, target in placements:
                    yield Piece(name, target.cut(slot.live()), shape=shape, offset=box.start)

    def _deliveries(self) -> Iterator[Delivery]:
        for unit in self._delivered():
            for name, dtype in unit.dtypes.items():
                yield Delivery(name, self._offered[name].shape, dtype, self._host.device)

    def _delivered(self) -> list[Unit]:
        return [unit for batch in self._batches for unit in batch]

    def ways(self) -> dict[str, str]:
        """Return for each name why it is delivered, or "" if it is written in place."""
        ways = {name: "" for unit in self._in_place for name in unit.dtypes}
        for unit in self._delivered():
            ways |= dict.fromkeys(unit.dtypes, unit.obstacle or _ON_TRIAL)
        return ways

    def promote(self) -> bool:
        """Call after `load` has succeeded. Return whether units will now be written in place."""
        proven = [unit for unit in self._delivered() if not unit.obstacle]
        if proven:
            self._in_place += proven
            self._batches = self._batch([unit for unit in self._units if unit.obstacle])
            self._destination = None
        return bool(proven)

    def _batch(self, units: Sequence[Unit]) -> list[list[Unit]]:
        """Group units for the loader, in no more memory than the largest needs anyway."""
        sizes = [
            sum(math.prod(self._offered[n].shape) * t.itemsize for n, t in unit.dtypes.items())
            for unit in units
        ]
        batches: list[list[Unit]] = []
        limit, room = max([_LEAST_BATCH_BYTES, *sizes]), -1
        for unit, size in zip(units, sizes, strict=True):
            if size > room:
                batches.append([])
                room = limit
            batches[-1].append(unit)
            room -= size
        return batches

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        """Finish the units that were written in place, and load the delivered ones."""
        self._finish_in_place()
        for batch in self._batches:
            self._load_batch(batch, islice(weights, sum(len(unit.dtypes) for unit in batch)))
        self._host.finish()

    @torch.no_grad()
    def load_stream(self, weights: Weights) -> None:
        """The same for tensors in any order, which wait here until their batch is whole."""
        names = [[name for unit in batch for name in unit.dtypes] for batch in self._batches]
        batch_of = {name: index for index, listed in enumerate(names) for name in listed}
        waiting: list[dict[str, torch.Tensor]] = [{} for _ in names]

        def load(index: int) -> None:
            held = waiting[index]
            self._load_batch(self._batches[index], ((n, held.pop(n)) for n in names[index]))

        for name, tensor in weights:
            index = batch_of[name]
            waiting[index][name] = tensor
            if len(waiting[index]) == len(names[index]) and index < len(names) - 1:
                load(index)
        self._finish_in_place()  # only now have they all been written
        if names:
            load(len(names) - 1)  # it may have units that must be loaded last
        self._host.finish()

    def _finish_in_place(self) -> None:
        with self._reloading(self._in_place):
            for unit in self._in_place:
                _fill(unit, {slot: slot.live() for slot, _ in unit.fills})

    def _load_batch(self, batch: list[Unit], weights: Weights) -> None:
        trial = _Trial(unit for unit in batch if not unit.obstacle)
        with self._reloading(batch):
            self._host.load(trial.copy_on_the_way(weights))
            if left := next(weights, None):
                raise RefitError(f"the engine's loader returned without taking '{left[0]}'")
        trial.judge()

    @contextmanager
    def _reloading(self, units: Sequence[Unit]) -> Iterator[None]:
        """Put the units into the loader's layout, and afterwards post-process them."""
        modules = [module for unit in units for module in unit.modules]
        remade = [slot for unit in units for slot in unit.slots if not slot.loads_live]
        absent = [slot for slot in remade if not isinstance(slot.live(), torch.Tensor)]
        with addresses_kept(modules):
            for slot in remade:
                slot.put(slot.live() if slot.fits() else empty_as(slot.template, self._host.device))
            for slot in (slot for unit in units for slot in unit.padded):
                slot.live().data.zero_()
            try:
                yield
                for module in modules:
                    self._host.post_process(module)
            finally:
                for module, attribute in (place for slot in absent for place in slot.places):
                    if module._parameters.get(attribute) is not None:
                        del module._parameters[attribute]


def _summary(offered: Mapping[str, Delivery]) -> list[object]:
    return [(name, item.shape, item.dtype) for name, item in offered.items()]


def _fill(unit: Unit, tensors: Mapping[Slot, torch.Tensor]) -> None:
    for slot, (value, target) in unit.fills:
        target.cut(tensors[slot]).fill_(value)


class _Trial:
    """Writes units as an in-place refit would, but into spare memory, to compare the results."""

    def __init__(self, units: Iterable[Unit]) -> None:
        self._units = list(units)
        self._spares = {
            slot: empty_as(slot.template, slot.live().device)
            for unit in self._units
            for slot in unit.slots
        }

    def copy_on_the_way(self, weights: Weights) -> Weights:
        placements = {n: found for unit in self._units for n, found in unit.placements.items()}
        for name, tensor in weights:
            for box, slot, target in placements.get(name, ()):
                target.cut(self._spares[slot]).copy_(box.cut(tensor))
            yield name, tensor

    def judge(self) -> None:
        for unit in self._units:
            _fill(unit, self._spares)
            if not all(_same_bytes(slot.live(), self._spares[slot]) for slot in unit.slots):
                unit.deliver_because(_CHANGED)


def _same_bytes(one: torch.Tensor, other: torch.Tensor) -> bool:
    integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[one.element_size()]
    return torch.equal(one.data.view(integers), other.view(integers))
