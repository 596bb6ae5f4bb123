"""From a trace to units: the modules that are refitted together, and the way that they can go."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import torch

from librefit._errors import MismatchError
from librefit.engines._slots import Slot
from librefit.engines._trace import Fill, Trace
from librefit.engines._views import Box, View, count_covered, find_box

_MOST_PROBLEMS = 20
_LONGEST_PROBLEM = 300


class Placement(NamedTuple):
    """A box of a checkpoint tensor, and the view of a slot that the loader copies it into."""

    box: Box
    slot: Slot
    target: View


@dataclass(eq=False)
class Unit:
    """Usually one module. Tied modules, or ones that the loader handles as one, share a unit."""

    dtypes: dict[str, torch.dtype] = field(default_factory=dict)
    """The unit's checkpoint names, and the type that each is delivered in."""
    slots: list[Slot] = field(default_factory=list)
    modules: list[torch.nn.Module] = field(default_factory=list)
    placements: dict[str, list[Placement]] = field(default_factory=lambda: defaultdict(list))
    fills: list[tuple[Slot, Fill]] = field(default_factory=list)
    padded: set[Slot] = field(default_factory=set)
    """The slots with elements that the loader leaves alone, which must be zero."""
    obstacle: str = ""
    """Why the unit cannot be written in place, or ""."""

    def deliver_because(self, why: str) -> None:
        self.obstacle = self.obstacle or why


class Exceptions(NamedTuple):
    """Patterns of the engine's own names, for tensors that the trainer need not fill."""

    skip: Sequence[str]
    padded: Sequence[str]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def find_units(
    trace: Trace, slots: Sequence[Slot], sources: Mapping[str, torch.Tensor], allowed: Exceptions
) -> list[Unit]:
    """Return the units in the order in which to load them. Refuse a checkpoint with gaps."""
    problems = [f"the engine's loader rejects '{n}': {why}" for n, why in trace.rejected.items()]
    if problems and not trace.written:
        raise _refusal(problems)
    groups = _group(trace, slots)
    units: dict[Hashable, Unit] = defaultdict(Unit)
    for name in filter(groups.has, sources):
        units[groups.root(name)].dtypes[name] = sources[name].dtype
    for slot in filter(groups.has, slots):
        units[groups.root(slot)].slots.append(slot)
    for origins, why in trace.tangles:
        units[groups.root(next(iter(origins)))].deliver_because(why)

    for unit in units.values():
        unit.modules = list(dict.fromkeys(m for slot in unit.slots for m, _ in slot.places))
        _place(unit, trace, sources)
        for slot in unit.slots:
            problems += _check_filled(unit, slot, trace, allowed)
    if problems:
        raise _refusal(problems)
    filled = (unit for unit in units.values() if unit.dtypes)
    return sorted(filled, key=lambda unit: not trace.revisited.isdisjoint(unit.slots))


def _refusal(problems: list[str]) -> MismatchError:
    lines = [problem[:_LONGEST_PROBLEM] for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > len(lines):
        lines.append(f"and {len(problems) - len(lines)} more")
    return MismatchError("the trainer's tensors do not fit the engine:\n  " + "\n  ".join(lines))


class _Groups:
    """Disjoint sets."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def has(self, item: Hashable) -> bool:
        return item in self._parents

    def root(self, item: Hashable) -> Hashable:
        while (parent := self._parents.setdefault(item, item)) != item:
            self._parents[item] = self._parents[parent]  # shortens the path
            item = parent
        return item

    def join(self, items: Iterable[Hashable]) -> None:
        roots = list(map(self.root, items))
        for root in roots:
            self._parents[root] = roots[0]


def _group(trace: Trace, slots: Sequence[Slot]) -> _Groups:
    groups = _Groups()
    for slot in slots:
        if slot.is_parameter or slot in trace.written:
            names = (copy.name for copy in trace.copies.get(slot, ()))
            groups.join([slot, *(module for module, _ in slot.places), *names])
    for origins, _ in trace.tangles:
        groups.join(origins)
    # These come last and in one call, so that the loader's final visit finds them all fresh.
    groups.join(trace.revisited)
    return groups


def _place(unit: Unit, trace: Trace, sources: Mapping[str, torch.Tensor]) -> None:
    """Turn the unit's copies into placements, and choose the types to deliver."""
    computes = bool(unit.obstacle)
    wanted: dict[str, set[torch.dtype]] = defaultdict(set)
    for slot in unit.slots:
        if not slot.fits():
            unit.deliver_because("the engine keeps it in another layout")
        unit.fills += [(slot, fill) for fill in dict.fromkeys(trace.fills.get(slot, ()))]
        for name, source, target in dict.fromkeys(trace.copies.get(slot, ())):
            wanted[name].add(slot.template.dtype)
            if box := find_box(source, View.of(sources[name])):
                unit.placements[name].append(Placement(box, slot, box.arrange(target)))
            else:
                unit.deliver_because("the loader reorders its elements")
    for name, dtypes in wanted.items():
        # Asking for a type that is not a wide float makes the core refuse a lossy conversion.
        narrow = [dtype for dtype in dtypes if not dtype.is_floating_point or dtype.itemsize == 1]
        if narrow or (len(dtypes) == 1 and not computes):
            unit.dtypes[name] = (narrow or list(dtypes))[0]


def _check_filled(unit: Unit, slot: Slot, trace: Trace, allowed: Exceptions) -> list[str]:
    """Return the problem if the checkpoint leaves a gap in the slot, and note any padding."""
    size = slot.template.numel()
    if not unit.dtypes:
        if size == 0 or slot in trace.written or matches(slot.name, allowed.skip):
            return []
        return [f"nothing fills the engine's '{slot.name}'; send it, or name it in skip="]

    views = set(trace.written.get(slot, ()))
    covered = count_covered(views, View.of(slot.template))
    if sum(math.prod(view.shape) for view in views) > covered:
        unit.deliver_because("the loader writes some elements twice")
    if covered == size:
        return []
    unit.padded.add(slot)
    unit.deliver_because("it has padding that the loader does not write")
    unpadded = getattr(slot.template, "weight_loader_numel", size)
    if covered >= unpadded or matches(slot.name, allowed.padded):
        return []
    return [
        f"only {covered} of the {unpadded} elements of the engine's '{slot.name}' are filled; "
        "send all of a module or none of it, or name it in padded= if the rest is padding"
    ]
