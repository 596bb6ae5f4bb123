"""The two sides of a refit."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, TypeVar, overload

import torch
import torch.distributed as dist

from librefit import _native
from librefit._delivery import Delivery, Loader
from librefit._errors import UsageError
from librefit._hooks import Hooks, ReceiverHooks, SenderHooks, as_patterns
from librefit._pieces import Source
from librefit._reports import Plan, PlanRow, Report, Routes
from librefit._stream import Stream, Tensors, describe_outline

if TYPE_CHECKING:
    from typing_extensions import Self

_Argument = TypeVar("_Argument")

_NEXT_VERSION = -1
_WAIT_FOREVER = -1.0


def _positive(name: str, value: _Argument | None) -> _Argument | Literal[0]:
    """Return the value, or the C API's 0 for None, which stands for the default."""
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise UsageError(f"{name} is {value!r}; it must be a positive number")
    return 0 if value is None else value


def _report(figures: _native.Figures) -> Report:
    return Report(Routes(figures[0]), *figures[1:])


class _Peer:
    def __init__(
        self,
        role: tuple[str, bool] | tuple[int, int],
        hooks: Hooks,
        endpoint: str,
        key: str | bytes | None,
        place: tuple[int, int],
        timeout: float | None,
    ) -> None:
        self._survey = hooks.survey
        pieces, hooks.first_pieces = hooks.first_pieces, None
        self._native = _native.Peer(
            role,
            pieces or [],
            os.fsencode(endpoint),
            key.decode(errors="replace") if isinstance(key, bytes) else key,
            place[0],
            _positive("world_size", place[1]),
            _positive("timeout", timeout),
            hooks.patterns,
        )
        weakref.finalize(self, self._native.close)

    def _call(self, call: Callable[..., _Argument], *arguments: object) -> _Argument:
        try:
            return call(*arguments)
        except BaseException:
            self._survey.forget()  # the C side may have refused what it was shown
            raise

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
    twice `bucket_bytes`. A sender of streams has None as its source. A "tcp://" endpoint needs
    the job's `key`, which `refit keygen` makes, here or in REFIT_KEY.
    """

    def __init__(
        self,
        source: Source | None,
        endpoint: str,
        *,
        receivers: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
        timeout: float | None = None,
        skip: str | Iterable[str] | None = None,
        bucket_bytes: int | None = None,
        key: str | bytes | None = None,
    ) -> None:
        distributed = dist.is_available() and dist.is_initialized()
        if world_size is None:
            world_size = dist.get_world_size() if distributed else 1
        if rank is None:
            rank = dist.get_rank() if distributed and world_size > 1 else 0
        role = (_positive("receivers", receivers), _positive("bucket_bytes", bucket_bytes))
        self._hooks, self._has_source = SenderHooks(source, skip), source is not None
        super().__init__(role, self._hooks, endpoint, key, (rank, world_size), timeout)

    def push(
        self,
        version: int | None = None,
        *,
        tensors: Tensors | None = None,
        only: str | Iterable[str] | None = None,
        verify: bool = False,
    ) -> Report:
        """Send the weights as they are now, and return once every receiver has committed.

        Every rank must call it. `version` defaults to the last one plus 1.

        `tensors` is a stream of (name, whole tensor). Each is read before the next is asked for,
        and after an error the rest are still asked for, since that may run collectives.

        `only` makes it a partial update, of the names that match those patterns. A receiver takes
        it only if it holds this sender's last push.

        With `verify`, a receiver commits only after checking what it holds, as `verify` does.
        """
        if self._has_source == (tensors is not None):
            raise UsageError("give either a source to `Sender` or `tensors` to `push`")
        if version is not None and version < 0:
            raise UsageError(f"version is {version}; it must not be negative")
        patterns = as_patterns(only)
        if only is not None and not patterns:
            raise UsageError("`only` is empty; give the names to update, or None for all")
        stream = self._hooks.stream_of_tensors = Stream(() if tensors is None else tensors)
        number = _NEXT_VERSION if version is None else version
        try:
            outline = None if tensors is None else describe_outline(stream)
            return _report(
                self._call(self._native.push, self._hooks, number, patterns, outline, verify)
            )
        except Exception:
            with contextlib.suppress(Exception):
                deque(stream, maxlen=0)
            raise
        finally:
            self._hooks.stream_of_tensors = iter(())  # it may hold a whole model

    def verify(self) -> None:
        """Compare checksums of what the receivers hold in place with the trainer's.

        Every rank must call it, and every receiver `pull`, which goes on waiting if all is well.
        Otherwise it raises `MismatchError`, and a receiver that differs becomes torn.
        """
        if not self._has_source:
            raise UsageError("a stream's tensors are gone, so give `push` verify=True instead")
        self._call(self._native.verify, self._hooks)

    def plan(self) -> Plan:
        """Check the weights against every receiver, and say how they would go. Nothing moves.

        Every rank must call it. It waits for receivers as `push` does.
        """
        if not self._has_source:
            raise UsageError("a stream cannot be planned, since its tensors are not known yet")
        rows, table, mismatches = self._call(self._native.plan, self._hooks)
        return Plan([PlanRow(Routes(row[0]), *row[1:]) for row in rows], mismatches, table)


class Receiver(_Peer):
    """The engine's side. Make one on every rank.

    The ranks of one engine commit together; give each replica its own `engine` name. `timeout`,
    `skip` and `key` are as for `Sender`.

    `load` is called once in each update, after the writes in place and before the commit, with an
    iterator of (name, tensor) for the destination's `Delivery` items. It must take them all, and
    may keep them. A destination of None delivers everything that the trainer has, to `device`.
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
        device: torch.device | str = "cpu",
        key: str | bytes | None = None,
    ) -> None:
        role = ("default" if engine is None else str(engine), load is not None)
        self._hooks = ReceiverHooks(destination, skip, load, device)
        super().__init__(role, self._hooks, endpoint, key, (rank, world_size), timeout)

    @property
    def offered(self) -> dict[str, Delivery] | None:
        """With `load`, the trainer's tensors in its order; None for a stream with no outline.

        It is up to date when a destination function is called, and stays the same object until the
        trainer's tensors change.
        """
        return self._hooks.offered

    @property
    def streaming(self) -> bool:
        """Whether those come as a stream, and so are delivered in its order."""
        return self._hooks.streaming

    @overload
    def pull(self, wait: None = None) -> Report: ...
    @overload
    def pull(self, wait: float) -> Report | None: ...
    def pull(self, wait: float | None = None) -> Report | None:
        """Wait for one update and write it in place. Return None if none came in `wait` seconds."""
        if wait is not None and wait < 0:
            raise UsageError(f"wait is {wait}; it must not be negative")
        figures = self._call(
            self._native.pull, self._hooks, _WAIT_FOREVER if wait is None else wait
        )
        return figures and _report(figures)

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
