"""Where a trainer rank takes the calls of its servers' ranks."""

import contextlib
import itertools
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import BinaryIO

from librefit._errors import UsageError
from librefit.engines._orders import TICKET_DIGITS, WELCOME, Note, Order, read_note
from librefit.engines._sockets import listen, shut, unlink

_CALLER_SECONDS = 10.0  # for a ticket to be said, or a note that has been sent to arrive
_ACCEPT_RETRY_SECONDS = 0.05
_LONGEST_NOTE, _PIECE_BYTES = 1 << 28, 1 << 16

_Calls = dict[socket.socket, Future[bytes]]


class Desk:
    """It lives within its rank's `Sender`, which proves that the endpoint is this trainer's."""

    def __init__(self, endpoint: str, rank: int, key: str | bytes | None) -> None:
        try:
            self._listener, self.address = listen(endpoint, rank)
        except OSError as error:
            raise UsageError(f"listening for the servers beside {endpoint}: {error}") from error
        self._key = key
        self._lock = threading.Lock()
        self._calls: dict[bytes, _Calls] = {}  # by ticket
        self._attended = self._closed = False
        self._process = os.getpid()
        _start(self._accept)

    def close(self) -> None:
        """In a forked child it leaves the parent's desk alone."""
        if os.getpid() == self._process:
            self._closed = True
            unlink(self.address)
            shut(self._listener)

    @contextlib.contextmanager
    def attending(self) -> Iterator[None]:
        """Outside this block, callers are told that no push is coming. They can still answer."""
        self._attended = True
        try:
            yield
        finally:
            with self._lock:
                self._attended = False
                for calls in self._calls.values():
                    for line in calls:
                        shut(line, socket.SHUT_WR)

    def ask(self, order: Order, send: Callable[[Order], None]) -> list[Note | None]:
        """Have `send` give the order. Return the notes, with None for each that lacks the key."""
        order = replace(order, ticket=secrets.token_hex(TICKET_DIGITS // 2), desk=self.address)
        with self._expecting(order.ticket.encode()) as calls:
            send(order)
            with self._lock:
                answers = list(calls.values())
            sealed = [answer.result() for answer in wait(answers, _CALLER_SECONDS).done]
        return [read_note(order, note, self._key) for note in sealed if note]

    @contextlib.contextmanager
    def _expecting(self, ticket: bytes) -> Iterator[_Calls]:
        with self._lock:
            calls = self._calls[ticket] = {}
        try:
            yield calls
        finally:
            with self._lock:
                for line in self._calls.pop(ticket):
                    shut(line)

    def _accept(self) -> None:
        with self._listener:
            while not self._closed:
                try:
                    _start(self._hear, self._listener.accept()[0])
                except OSError:
                    if not self._closed:  # such as a lack of descriptors, which may pass
                        time.sleep(_ACCEPT_RETRY_SECONDS)

    def _hear(self, line: socket.socket) -> None:
        answer: Future[bytes] = Future()
        sealed = b""
        with contextlib.suppress(OSError), line.makefile("rb") as stream:
            line.settimeout(_CALLER_SECONDS)
            if self._welcome(stream.read(TICKET_DIGITS), line, answer):
                line.settimeout(None)
                sealed = _read_to_end(stream)
        with self._lock:  # so that no other thread shuts a descriptor that has been reused
            line.close()
        answer.set_result(sealed)

    def _welcome(self, ticket: bytes, line: socket.socket, answer: Future[bytes]) -> bool:
        with self._lock:
            if ticket not in self._calls:
                return False
            self._calls[ticket][line] = answer
            line.sendall(WELCOME)
            if not self._attended:
                shut(line, socket.SHUT_WR)
            return True


def _read_to_end(stream: BinaryIO) -> bytes:
    pieces = iter(lambda: stream.read(_PIECE_BYTES), b"")
    return b"".join(itertools.islice(pieces, _LONGEST_NOTE // _PIECE_BYTES))


def _start(job: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=job, args=arguments, name="librefit desk", daemon=True).start()
