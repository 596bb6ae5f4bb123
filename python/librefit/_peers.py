"""The two sides of a refit."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar, overload

import torch.distributed as dist

from librefit import _native
from librefit._errors import UsageError
from librefit._pieces import Source, is_function
from librefit._survey import Survey

if TYPE_CHECKING:
    from typing_extensions import Self

_Argument = TypeVar("_Argument")

_NEXT_VERSION = -1
_WAIT_FOREVER = -1.0


class Routes(dict[str, int]):
    """Bytes by route. A route that was not used is absent, and reads as 0."""

    def __missing__(self, route: str) -> int:
        return 0


@dataclass(slots=True)
class Report:
    """One finished update. A sender's `bytes` and `routes` count all the receivers."""

    routes: Routes
    version: int
    bytes: int
    seconds: float
    staging_bytes: int
    """The rings that this rank holds or maps."""
    receivers: int
    why: str
    """Why some bytes did not take the direct route, or ""."""


def _positive(name: str, value: _Argument | None) -> _Argument | Literal[0]:
    """Return the value, or the C API's 0 for None, which stands for the default."""
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise UsageError(f"{name} is {value!r}; it must be a positive number")
    return 0 if value is None else value


class _Peer:
    def __init__(
        self,
        role: str | tuple[int, int],
        source: Source,
        endpoint: str,
        place: tuple[int, int],
        timeout: float | None,
        skip: str | Iterable[str] | None,
    ) -> None:
        if isinstance(source, Iterator):
            raise UsageError("an iterator can be read only once; give a dict, a list or a function")
        patterns = [skip] if isinstance(skip, str) else list(skip or ())
        self._survey = Survey(source, patterns)
        # A function may be costly or collective, so it is called only for updates.
        pieces = None if is_function(source) else self._survey.look()[1]
        self._native = _native.Peer(
            role,
            pieces or [],
            os.fsencode(endpoint),
            place[0],
            _positive("world_size", place[1]),
            _positive("timeout", timeout),
            patterns,
        )
        weakref.finalize(self, self._native.close)

    def _update(
        self, call: Callable[[_native.Look, _Argument], _native.Figures | None], argument: _Argument
    ) -> Report | None:
        try:
            figures = call(self._survey.look, argument)
        except BaseException:
            self._survey.forget()  # the C side may have refused what it was shown
            raise
        return None if figures is None else Report(Routes(figures[0]), *figures[1:])

    def close(self) -> None:
        """Let go of the sockets and mappings. A call that is waiting in another thread fails."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Sender(_Peer):
    """The trainer's side. Make one on every rank.

    Rank and world size come from torch.distributed unless they are given. The first `push` waits
    for `receivers` receiver ranks. An update fails after `timeout` seconds without progress (600
    by default). Names that match a `skip` pattern are left out on both sides. Staging is at most
    twice `bucket_bytes`.
    """

    def __init__(
        self,
        source: Source,
        endpoint: str,
        *,
        receivers: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
        timeout: float | None = None,
        skip: str | Iterable[str] | None = None,
        bucket_bytes: int | None = None,
    ) -> None:
        distributed = dist.is_available() and dist.is_initialized()
        if world_size is None:
            world_size = dist.get_world_size() if distributed else 1
        if rank is None:
            rank = dist.get_rank() if distributed and world_size > 1 else 0
        role = (_positive("receivers", receivers), _positive("bucket_bytes", bucket_bytes))
        super().__init__(role, source, endpoint, (rank, world_size), timeout, skip)

    def push(self, version: int | None = None) -> Report:
        """Send the weights as they are now, and return once every receiver has committed.

        Every rank must call it. `version` defaults to the last one plus 1.
        """
        if version is not None and version < 0:
            raise UsageError(f"version is {version}; it must not be negative")
        report = self._update(self._native.push, _NEXT_VERSION if version is None else version)
        assert report is not None
        return report


class Receiver(_Peer):
    """The engine's side. Make one on every rank.

    The ranks of one engine commit together; give each replica its own `engine` name. `timeout`
    and `skip` are as for `Sender`.
    """

    def __init__(
        self,
        destination: Source,
        endpoint: str,
        *,
        rank: int = 0,
        world_size: int = 1,
        engine: str | int | None = None,
        timeout: float | None = None,
        skip: str | Iterable[str] | None = None,
    ) -> None:
        name = "default" if engine is None else str(engine)
        super().__init__(name, destination, endpoint, (rank, world_size), timeout, skip)

    @overload
    def pull(self, wait: None = None) -> Report: ...
    @overload
    def pull(self, wait: float) -> Report | None: ...
    def pull(self, wait: float | None = None) -> Report | None:
        """Wait for one update and write it in place. Return None if none came in `wait` seconds."""
        if wait is not None and wait < 0:
            raise UsageError(f"wait is {wait}; it must not be negative")
        return self._update(self._native.pull, _WAIT_FOREVER if wait is None else wait)

    @property
    def state(self) -> Literal["empty", "ready", "torn"]:
        """Serve only when it is not "torn". Any later update repairs that."""
        return self._native.state()[0]

    @property
    def version(self) -> int | None:
        """The version of the weights, or None unless the state is "ready"."""
        return self._native.state()[1]

    def invalidate(self) -> None:
        """Make the receiver empty. Call it when the engine discards or reloads its weights."""
        self._native.invalidate()

    def fileno(self) -> int:
        """Return a descriptor that is readable while an update or a failure waits for `pull`."""
        return self._native.fileno()
