"""The trainer's dealings with one server: its orders, and what its ranks' notes say."""

import secrets
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import Literal

from librefit._errors import PeerError, RefitTimeout
from librefit.engines._control import Control
from librefit.engines._desk import Desk
from librefit.engines._orders import Note, Order, is_tcp

_GRACE_SECONDS = 10.0  # for a server to come back from an update that has failed
_SAME_MACHINE = "run on this machine as this user, and see"


def merge_ways(parts: Iterable[dict[str, str]]) -> dict[str, str]:
    """A name counts as delivered if any rank has it delivered."""
    merged: dict[str, str] = {}
    for part in parts:
        for name, why in part.items():
            merged[name] = merged.get(name) or why
    return merged


class Link:
    def __init__(self, control: Control, order: Order) -> None:
        self.control = control
        self._order = order
        self._reached = 0
        self._update: Future[list[Note]] = Future()
        self._ways: dict[int, dict[str, str]] = {}

    def restart(self) -> int:
        """Get ready for a new `Sender`, and return the number of receivers that this brings."""
        world_size, self._reached, shared_name = self.control.seats()
        self._ways = {}
        self._order = replace(
            self._order,
            sender=secrets.token_hex(8),
            engine=shared_name or self._order.engine,
            world_size=world_size,
        )
        return self._reached

    def open(self, desk: Desk) -> None:
        self.control.open(lambda: self._without_errors(self._ask(desk, "connect")))

    def start_update(self, desk: Desk, give_up: Callable[[], None]) -> None:
        """Have the ranks pull. `give_up` is called, in another thread, if they cannot be asked."""
        update = self._update = Future()

        def run() -> None:
            try:
                update.set_result(self._ask(desk, "update"))
            except Exception as error:
                update.set_exception(error)
                give_up()

        threading.Thread(target=run, name="librefit update", daemon=True).start()

    def lost(self) -> BaseException | None:
        """Return why the ranks could not be asked to pull, if that is known by now."""
        return self._update.exception() if self._update.done() else None

    def wind_up(self, refused: bool) -> None:
        """Follow a failed push. Only a refusal that left every rank as it was ends the pause."""
        notes = self._notes(_GRACE_SECONDS)
        if refused and all(note.whole and note.version is None for note in notes):
            self.control.withdraw()

    def _notes(self, timeout: float) -> list[Note]:
        """Wait for the ranks to come back from the update."""
        try:
            return self._update.result(timeout)
        except Exception:
            if self._update.done():
                raise
            raise RefitTimeout(f"{self.control.label} did not finish its update") from None

    def confirm(self, version: int, timeout: float) -> bool:
        """Check that every rank holds the version. Return whether `ways` has changed."""
        notes = self._without_errors(self._notes(timeout))
        if behind := [note.rank for note in notes if note.version != version]:
            raise PeerError(f"ranks {behind} of {self.control.label} lack version {version}")
        news = {note.rank: note.ways for note in notes if note.ways is not None}
        self._ways |= news
        return bool(news)

    def ways(self) -> dict[str, str]:
        return merge_ways(self._ways.values())

    def _ask(self, desk: Desk, action: Literal["connect", "update"]) -> list[Note]:
        answers = desk.ask(replace(self._order, action=action), self.control.send)
        notes = sorted(filter(None, answers), key=lambda note: note.rank)
        ranks = f"of the {self._reached} ranks of {self.control.label}"
        if lacking := len(answers) - len(notes):
            raise PeerError(f"{lacking} {ranks} lack the key; start it with the job's REFIT_KEY")
        if len(notes) != self._reached:
            need = "be able to reach" if is_tcp(desk.address) else _SAME_MACHINE
            raise PeerError(f"{len(notes)} {ranks} answered; each must {need} {desk.address}")
        return notes

    def _without_errors(self, notes: list[Note]) -> list[Note]:
        for note in notes:
            if note.error:
                raise PeerError(f"rank {note.rank} of {self.control.label}: {note.error}")
        return notes
