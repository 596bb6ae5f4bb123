"""Orders from the trainer to an engine's ranks, and the notes that they answer with.

An order travels through the engine's own API. Neither vLLM nor SGLang brings an answer back, and
an exception in a worker puts vLLM's reply queues out of step and ends SGLang. So each rank leaves
its note in a folder beside the endpoint.
"""

import fcntl
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from librefit._errors import UsageError
from librefit.engines._host import Memory

_SCHEME = "ipc://"


@dataclass(frozen=True)
class Order:
    action: Literal["connect", "update"]
    ticket: str
    """Names this order's notes."""
    sender: str
    """Changes with the trainer's `Sender`, so that a new one meets new receivers."""
    endpoint: str
    engine: str
    world_size: int
    timeout: float
    skip: list[str]
    padded: list[str]


@dataclass
class Note:
    rank: int
    error: str = ""
    memory: Memory = "awake"
    updating: bool = False
    """Whether the engine has an update open."""
    whole: bool = False
    """Whether the rank's weights are all of one version, be it old or new."""
    version: int | None = None
    ways: dict[str, str] | None = None
    """For each name why it was delivered, or "". None means as in the last note."""


class Desk:
    """The folder of notes. The trainer makes it, and locks it while it means to push."""

    def __init__(self, endpoint: str) -> None:
        path = os.path.abspath(endpoint.removeprefix(_SCHEME))
        self.endpoint = _SCHEME + path
        self.folder = Path(f"{path}+notes")

    def open(self) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        status = self.folder.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            raise UsageError(f"{self.folder} is not this user's folder; choose another endpoint")

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def leave(self, order: Order, note: Note) -> None:
        if not order.ticket.isalnum():
            raise UsageError(f"the ticket {order.ticket!r} is not letters and digits")
        (self.folder / f"{order.ticket}.{note.rank}").write_text(json.dumps(asdict(note)))

    def collect(self, order: Order) -> list[Note]:
        notes = []
        for path in self.folder.glob(f"{order.ticket}.*"):
            notes.append(Note(**json.loads(path.read_text())))
            path.unlink()
        return sorted(notes, key=lambda note: note.rank)

    @contextmanager
    def attending(self, lock: int = fcntl.LOCK_SH) -> Iterator[None]:
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, lock)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may hold the descriptor too
            os.close(descriptor)

    def is_attended(self) -> bool:
        try:
            with self.attending(fcntl.LOCK_EX | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
