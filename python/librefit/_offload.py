"""Getting a trainer's state out of an engine's way between phases."""

from __future__ import annotations

import gc
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum

import torch

from librefit import _dtensor, _share, _storage
from librefit._errors import UsageError
from librefit._share import Allotment, Home
from librefit._state import KINDS, Kind, find_state

_FROZEN = "frozen"


class _Mode(IntEnum):
    """`refit_offload_mode`."""

    SAVE = 0
    UNCHANGED = 1
    DISCARD = 2


@dataclass(slots=True)
class OffloadReport:
    """One finished offload or restore."""

    bytes: int = 0
    """The memory that it freed, or took back."""
    seconds: float = 0.0
    stayed: int = 0
    """Bytes of tensors that could not be moved into a region, and so were not offloaded."""


@dataclass
class _Holding:
    """What one kind has in one home now."""

    tensors: list[torch.Tensor] = field(default_factory=list)
    allotments: set[Allotment] = field(default_factory=set)

    def writes(self) -> int:
        """Return a number that rises whenever PyTorch writes one of the tensors in place."""
        views = (view for each in self.tensors for view in (each, _dtensor.local_of(each)))
        return sum(view._version for view in views if not view.is_inference())


class Offloader:
    """Offloads and restores "params", "grads" and "optimizer" state, each on its own.

    `model` is a module, a list of them, or tensors as `share` takes them; `optimizer` may be a list
    too. Tensors move into regions once, now or when they are first seen, and keep their addresses
    from then on. GPU state goes to pinned host memory. A trainer with nothing on a GPU goes to
    scratch files in `folder`, which defaults to $TMPDIR or /var/tmp.
    """

    def __init__(
        self,
        model: object,
        optimizer: object = None,
        *,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        self._model = list(model) if isinstance(model, Iterator) else model
        self._optimizer = optimizer
        self._folder = b"" if folder is None else os.fsencode(os.path.abspath(folder))
        self._made: dict[Kind, list[Home]] = {kind: [] for kind in KINDS}
        self._away: dict[Kind, dict[Home, None]] = {kind: {} for kind in KINDS}
        self._writes: dict[Kind, dict[Home, int]] = {kind: {} for kind in KINDS}
        self.prepare()

    def prepare(self) -> None:
        """Move new tensors, such as lazily created state, to the addresses that they will keep.

        `offload` does this too. Call it before capturing a CUDA graph.
        """
        for kind, tensors in self._find().items():
            self._move_in(kind, tensors)

    def offload(
        self, *kinds: str, discard_grads: bool = False, unchanged: str | Iterable[str] = ()
    ) -> OffloadReport:
        """Free the memory of those kinds, or of all. What is offloaded already is left alone.

        With `discard_grads` the grads are not saved, and come back as zeros. `unchanged` names
        kinds, or "frozen" for parameters that need no grad, that have not been written since the
        last restore and so are not copied out again.
        """
        start, report = time.perf_counter(), OffloadReport()
        unchanged = {unchanged} if isinstance(unchanged, str) else set(unchanged)
        _check_kinds(unchanged - {_FROZEN})
        state = self._find()
        for kind in _check_kinds(kinds or KINDS):
            self._move_in(kind, state[kind])
            holdings = _holdings(state[kind])
            report.stayed += sum(
                _dtensor.local_of(t).nbytes for t in holdings.pop(None, _Holding()).tensors
            )
            discards = discard_grads and kind == "grads"
            for home, holding in holdings.items():
                assert home is not None
                mode = _Mode.DISCARD if discards else self._mode(kind, home, holding, unchanged)
                report.bytes += self._offload_home(kind, home, holding, mode)
            self._writes[kind] = {h: n for h, n in self._writes[kind].items() if h in holdings}
        if any(home.device.type == "cuda" for away in self._away.values() for home in away):
            torch.cuda.empty_cache()
        report.seconds = time.perf_counter() - start
        return report

    def restore(self, *kinds: str) -> OffloadReport:
        """Bring back those kinds, or all, to the devices and addresses that they had."""
        start, report = time.perf_counter(), OffloadReport()
        for kind in _check_kinds(kinds or KINDS):
            for home in list(self._away[kind]):
                before = home.region.resident()
                home.region.restore()
                del self._away[kind][home]
                report.bytes += max(home.region.resident() - before, 0)
        report.seconds = time.perf_counter() - start
        return report

    def _find(self) -> dict[Kind, list[torch.Tensor]]:
        state = find_state(self._model, self._optimizer)
        if not any(
            _dtensor.local_of(tensor).is_cuda for tensors in state.values() for tensor in tensors
        ):
            return state
        return {
            kind: [t for t in tensors if _dtensor.local_of(t).is_cuda]
            for kind, tensors in state.items()
        }

    def _move_in(self, kind: Kind, tensors: list[torch.Tensor]) -> None:
        made, away = self._made[kind], self._away[kind]
        # Grads are often made anew at each step, and pinning memory for them again would be slow.
        vacant = [h for h in made if not h.tenants and h.device.type == "cuda" and h not in away]
        movable = ((kind, t) for t in tensors if _storage.is_plain(_dtensor.local_of(t)))
        homes = _share.move_in(movable, vacant)
        kept = [home for home in made if home.tenants or (home in vacant and not homes)]
        self._made[kind] = list(dict.fromkeys(kept + homes))

    def _mode(self, kind: Kind, home: Home, holding: _Holding, unchanged: set[str]) -> _Mode:
        frozen = _FROZEN in unchanged and all(map(_share.is_frozen, holding.tensors))
        untouched = self._writes[kind].get(home) == holding.writes()
        return _Mode.UNCHANGED if (kind in unchanged or frozen) and untouched else _Mode.SAVE

    def _offload_home(self, kind: Kind, home: Home, holding: _Holding, mode: _Mode) -> int:
        if mode == _Mode.DISCARD or home not in self._made[kind]:
            _check_alone(kind, home, holding)
        before, first = home.region.resident(), home not in self._away[kind]
        self._away[kind][home] = None  # before the call, which may fail halfway
        home.region.offload(mode, self._folder)
        if first:
            self._writes[kind][home] = holding.writes()
        return max(before - home.region.resident(), 0)


def _check_kinds(names: Iterable[str]) -> list[Kind]:
    for name in names:
        if name not in KINDS:
            raise UsageError(f'there is no kind {name!r}; use "params", "grads" or "optimizer"')
    return [kind for kind in reversed(KINDS) if kind in names]


def _holdings(tensors: list[torch.Tensor]) -> dict[Home | None, _Holding]:
    holdings: dict[Home | None, _Holding] = defaultdict(_Holding)
    for tensor in tensors:
        view = _dtensor.local_of(tensor)
        address = view.untyped_storage().data_ptr() if _storage.is_plain(view) else 0
        allotment = _share.allotments.get(address)
        holding = holdings[allotment.home if allotment else None]
        holding.tensors.append(tensor)
        if allotment:
            holding.allotments.add(allotment)
    return holdings


def _check_alone(kind: Kind, home: Home, holding: _Holding) -> None:
    """A region is offloaded whole, so it must not take anyone else's tensors with it."""
    if home.tenants > len(holding.allotments):
        gc.collect()
    if strangers := home.tenants - len(holding.allotments):
        raise UsageError(
            f'the "{kind}" are in one region with {strangers} other tensors that are still alive, '
            "which would go with them; drop those, or give them a call to `share` of their own"
        )
