"""One engine rank: it carries out the trainer's orders, and never raises into the engine."""

import contextlib
import logging
from typing import Any

import torch

from librefit._delivery import Delivery
from librefit._errors import MismatchError, PeerError, RefitError, UsageError
from librefit._peers import Receiver
from librefit._pieces import Piece
from librefit.engines._call import Call
from librefit.engines._host import Host
from librefit.engines._orders import Note, Order
from librefit.engines._plan import NEEDS_OUTLINE, LoadPlan, Weights
from librefit.engines._units import Exceptions, matches

_POLL_SECONDS = 0.1
_log = logging.getLogger("librefit")


class Intake:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._receiver: Receiver | None = None
        self._sender = ""
        self._allowed = Exceptions([], [])
        self._plan: LoadPlan | None = None
        self._ways_told = False
        self._discarded = False
        self._torn: set[str] = set()

    def carry_out(self, order: Order, note: Note) -> None:
        """Fill in the note, and send it to the trainer."""
        try:
            with contextlib.closing(Call(order)) as call:
                self._attempt(order, call, note)
                call.answer(note)
        except (OSError, ValueError) as error:
            _log.error("librefit: cannot answer the trainer at %s: %s", order.desk, error)

    def _attempt(self, order: Order, call: Call, note: Note) -> None:
        try:
            with self._on_device():
                receiver = self._connect(order, note)
                if order.action == "update":
                    self._update(receiver, call, note)
        except Exception as error:
            expected = isinstance(error, RefitError)
            note.error = str(error) if expected else f"{type(error).__name__}: {error}"
            _log.error("librefit: the refit failed: %s", note.error, exc_info=not expected)
        note.whole = not self._torn and not self._discarded
        if self._torn and note.error:
            _log.error("librefit: the weights are torn; do not resume before a refit succeeds")

    def close(self) -> None:
        if self._receiver is not None:
            self._receiver.close()
        self._receiver = None

    def _on_device(self) -> contextlib.AbstractContextManager[Any]:
        """An engine in the trainer's process is called from a new thread, which has no device."""
        device = self._host.device
        return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()

    def _synchronize(self) -> None:
        if self._host.device.type == "cuda":
            torch.cuda.synchronize(self._host.device)

    def _connect(self, order: Order, note: Note) -> Receiver:
        if self._receiver is None or order.sender != self._sender:
            self._host.check()
            self.close()
            self._receiver = Receiver(
                self._destination,
                order.endpoint,
                rank=note.rank,
                world_size=order.world_size,
                engine=order.engine,
                timeout=order.timeout,
                load=self._load,
            )
            self._sender, self._ways_told = order.sender, False
            self._allowed = Exceptions(order.skip, order.padded)
        note.memory = self._host.memory()
        if note.memory == "discarded":
            self._discarded = True
            self._receiver.invalidate()
        return self._receiver

    def _update(self, receiver: Receiver, call: Call, note: Note) -> None:
        try:
            while (report := receiver.pull(wait=_POLL_SECONDS)) is None:
                if not call.is_attended():
                    raise PeerError("the trainer went away before it offered an update")
        finally:
            if receiver.state == "torn" and self._plan:
                self._torn |= self._plan.written()
        assert self._plan is not None
        self._torn, self._discarded = set(), False
        note.version = report.version
        note.ways = None if self._ways_told else self._plan.ways()
        self._ways_told = not self._plan.promote()

    def _destination(self) -> list[Piece | Delivery]:
        """Every reason to refuse is found here, so that the core tells the other ranks."""
        assert self._receiver is not None
        if self._host.memory() != "awake":
            raise UsageError("the engine's weights are asleep")
        offered = self._receiver.offered
        if offered is None:
            raise UsageError(NEEDS_OUTLINE)
        if self._plan is None or not self._plan.suits(offered, self._allowed):
            self._plan, self._ways_told = LoadPlan(self._host, offered, self._allowed), False
        self._check_repairs(self._plan)
        self._synchronize()
        return self._plan.destination()

    def _check_repairs(self, plan: LoadPlan) -> None:
        lost = set(self._torn)
        if self._discarded:
            lost |= {name for name in plan.parameters() if not matches(name, self._host.preserved)}
        if lost and (left := sorted(lost - plan.written())):
            raise MismatchError(
                f"a full update is needed: this one skips {len(left)} tensors that were discarded "
                f"or half written, such as '{left[0]}'"
            )

    def _load(self, weights: Weights) -> None:
        assert self._plan is not None
        assert self._receiver is not None
        (self._plan.load_stream if self._receiver.streaming else self._plan.load)(weights)
        self._synchronize()
