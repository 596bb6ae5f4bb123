"""Orders from the trainer to an engine's ranks, and the notes that they answer with.

An order travels through the engine's own API. Neither vLLM nor SGLang brings an answer back, and
an exception in a worker puts vLLM's reply queues out of step and ends SGLang. So each rank calls
the trainer's desk: it says the order's ticket, is welcomed, and later sends its note and hangs up.
"""

import hmac
import json
import os
from dataclasses import asdict, dataclass
from typing import Literal

from librefit.engines._host import Memory

TICKET_DIGITS = 32
WELCOME = b"+"
_SEAL_BYTES = 32


@dataclass(frozen=True)
class Order:
    """Nothing in it may be secret, since servers log their requests."""

    action: Literal["connect", "update"]
    ticket: str
    """Names this order's notes."""
    desk: str
    """Where they go, written as an endpoint is."""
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


def is_tcp(endpoint: str) -> bool:
    return endpoint.startswith("tcp://")


def _seal(order: Order, text: bytes, key: str | bytes | None) -> bytes:
    """A Unix socket admits only its owner, so there the key counts for nothing."""
    key = os.environ.get("REFIT_KEY", "") if key is None else key
    secret = os.fsencode(key).strip().lower() if is_tcp(order.endpoint) else b""
    return hmac.digest(secret, b"librefit note " + order.ticket.encode() + text, "sha256")


def write_note(order: Order, note: Note) -> bytes:
    text = json.dumps(asdict(note)).encode()
    return _seal(order, text, None) + text


def read_note(order: Order, sealed: bytes, key: str | bytes | None) -> Note | None:
    """Return None unless the writer had the key."""
    seal, text = sealed[:_SEAL_BYTES], sealed[_SEAL_BYTES:]
    return Note(**json.loads(text)) if hmac.compare_digest(seal, _seal(order, text, key)) else None
