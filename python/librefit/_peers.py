"""The two sides of a refit."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeVar, overload

import torch.distributed as dist

from librefit import _delivery, _native, _storage
from librefit._delivery import Delivery, Loader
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


class _Hooks:
    """What the C side asks for during an update."""

    stream = staticmethod(_storage.current_stream)

    def __init__(
        self, source: Source | None, skip: str | Iterable[str] | None, loader: Loader | None = None
    ) -> None:
        if isinstance(source, Iterator):
            raise UsageError("an iterator can be read only once; give a dict, a list or a function")
        self.patterns = [skip] if isinstance(skip, str) else list(skip or ())
        self.offered: dict[str, Delivery] = {}
        self._all_offered: list[Delivery] = []
        self._loader = loader
        everything = source is None and loader is not None
        self.survey = Survey(self._all_offered if everything else source, self.patterns)
        self.look = self.survey.look
        # A function may be costly or collective, so it is called only for updates.
        self.first_pieces = None if is_function(source) else self.look()[1]

    def announce(self, tensors: list[tuple[str, list[int], int]]) -> None:
        offered = _delivery.read_offer(tensors)
        if list(offered.values()) != self._all_offered:
            self.offered, self._all_offered[:] = offered, offered.values()

    def load(self, indexes: list[int], peer: _native.Peer) -> None:
        assert self._loader is not None
        self._loader(_delivery.deliver([self.survey.deliveries[i] for i in indexes], peer.fetch))


class _Peer:
    def __init__(
        self,
        role: tuple[str, bool] | tuple[int, int],
        hooks: _Hooks,
        endpoint: str,
        place: tuple[int, int],
        timeout: float | None,
    ) -> None:
        self._hooks = hooks
        pieces, hooks.first_pieces = hooks.first_pieces, None
        self._native = _native.Peer(
            role,
            pieces or [],
            os.fsencode(endpoint),
            place[0],
            _positive("world_size", place[1]),
            _positive("timeout", timeout),
            hooks.patterns,
        )
        weakref.finalize(self, self._native.close)

    def _update(
        self,
        call: Callable[[_native.Hooks, _Argument], _native.Figures | None],
        argument: _Argument,
    ) -> Report | None:
        try:
            figures = call(self._hooks, argument)
        except BaseException:
            self._hooks.survey.forget()  # the C side may have refused what it was shown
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
        super().__init__(role, _Hooks(source, skip), endpoint, (rank, world_size), timeout)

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

    `load` is called once in each update, after the writes in place and before the commit, with an
    iterator of (name, tensor) for the destination's `Delivery` items. It must take them all, and
    may keep them. A destination of None delivers everything that the trainer has.
    """

    def __init__(
        self,
        destination: Source | None,
        endpoint: str,
        *,
        rank: int = 0,
        world_size: int = 1,
        engine: str | int | None = None,
        timeout: float | None = None,
        skip: str | Iterable[str] | None = None,
        load: Loader | None = None,
    ) -> None:
        role = ("default" if engine is None else str(engine), load is not None)
        hooks = _Hooks(destination, skip, load)
        super().__init__(role, hooks, endpoint, (rank, world_size), timeout)

    @property
    def offered(self) -> dict[str, Delivery]:
        """The trainer's tensors in its order, for a receiver with `load`.

        It is up to date when a destination function is called, and stays the same object until the
        trainer's tensors change.
        """
        return self._hooks.offered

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
