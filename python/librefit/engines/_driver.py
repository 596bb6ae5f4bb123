"""The trainer's one call, which takes servers through a whole refit."""

from __future__ import annotations

import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

import torch.distributed as dist

from librefit._errors import MismatchError, RefitError, UsageError
from librefit._hooks import as_patterns
from librefit._peers import Sender
from librefit._pieces import Source
from librefit._reports import Report
from librefit._stream import Stream, Tensors
from librefit.engines._control import Control
from librefit.engines._desk import Desk
from librefit.engines._link import Link, merge_ways
from librefit.engines._orders import Order
from librefit.engines._plan import NEEDS_OUTLINE
from librefit.engines._sockets import absolute
from librefit.engines._team import Team

if TYPE_CHECKING:
    from typing_extensions import Self

DEFAULT_TIMEOUT = 600.0


class Offloads(Protocol):
    """What a refit needs of an offloader."""

    def offload(self, kind: str, /) -> object: ...


class Options(TypedDict, total=False):
    """The keywords that each engine's `Refitter` passes on to `Driver`."""

    offloader: Offloads | None
    skip: str | Iterable[str] | None
    padded: str | Iterable[str] | None
    bucket_bytes: int | None
    key: str | bytes | None
    group: dist.ProcessGroup | None


@dataclass(slots=True, kw_only=True)
class RefitReport(Report):
    """A `Report`, and the way that each checkpoint tensor went."""

    in_place: list[str]
    delivered: dict[str, str]
    """The names that some rank handed to the engine's loader, each with the reason."""
    paused_seconds: float
    """From the first request to a server until the last one serves again."""


class Driver:
    """Make one on every trainer rank.

    A server is a URL, which rank 0 controls, or an object, which the rank that holds it controls.
    `timeout`, `skip`, `bucket_bytes` and `key` are as for `Sender`. Servers are never sent the key,
    and read REFIT_KEY. `skip` also excuses the engine's modules that the trainer leaves alone.
    `padded` names engine tensors whose unfilled elements are padding. `group` holds the trainer's
    ranks, by default all of torch.distributed's.
    """

    def __init__(
        self,
        source: Source | None,
        servers: object,
        endpoint: str,
        control_of: Callable[[Any], Control],
        *,
        timeout: float = DEFAULT_TIMEOUT,
        offloader: Offloads | None = None,
        skip: str | Iterable[str] | None = None,
        padded: str | Iterable[str] | None = None,
        bucket_bytes: int | None = None,
        key: str | bytes | None = None,
        group: dist.ProcessGroup | None = None,
    ) -> None:
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise UsageError(f"timeout is {timeout!r}; it must be a positive number")
        self._team = Team(group)
        self._offloader, self._timeout = offloader, timeout
        skip, padded = as_patterns(skip), as_patterns(padded)
        order = Order("connect", "", "", "", absolute(endpoint), "", 0, timeout, skip, padded)
        self._links = [
            Link(control_of(server), replace(order, engine=self._name(server, index)))
            for index, server in enumerate(self._own(servers))
        ]
        self._make_sender = functools.partial(
            Sender,
            source,
            endpoint,
            rank=self._team.rank,
            world_size=self._team.size,
            timeout=timeout,
            skip=skip,
            bucket_bytes=bucket_bytes,
            key=key,
        )
        self._make_desk = functools.partial(Desk, order.endpoint, self._team.rank, key)
        self._sender: Sender | None = None
        self._desk: Desk | None = None
        self._close_desk: Callable[[], object] = lambda: None
        self._streams = source is None
        self._version = 0
        self._ways: dict[str, str] = {}

    def _own(self, servers: object) -> list[object]:
        listed = servers if isinstance(servers, list | tuple) else [servers]
        is_ours = self._team.rank == 0
        return [s for s in listed if s is not None and (is_ours or not isinstance(s, str))]

    def _name(self, server: object, index: int) -> str:
        return server if isinstance(server, str) else f"{index} of trainer rank {self._team.rank}"

    def refit(self, version: int | None = None, *, tensors: Tensors | None = None) -> RefitReport:
        """Bring every server to the weights as they are now, and return once it serves them.

        Every rank must call it. `version` defaults to the last one plus 1. After a failure the
        servers stay paused until a refit succeeds. With None as the source, `tensors` is a stream
        that has an outline.
        """
        stream = None if tensors is None else Stream(tensors)
        if (stream is None) == self._streams:
            raise UsageError("give either a source to the refitter or `tensors` to `refit`")
        if stream is not None and not stream.outline:
            raise UsageError(NEEDS_OUTLINE)
        if version is not None and version < 0:
            raise UsageError(f"version is {version}; it must not be negative")
        try:
            return self._refit(self._version + 1 if version is None else version, stream)
        except BaseException as error:
            self._drop_sender()  # the next refit meets whichever servers run by then
            paused = ", ".join(link.control.label for link in self._links if link.control.paused)
            if paused and isinstance(error, RefitError):
                error.args = (f"{error}\nPaused until a refit succeeds: {paused}",)
            raise

    def close(self) -> None:
        """Let go of the endpoint. The servers go on as they are."""
        self._drop_sender()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _drop_sender(self) -> None:
        self._close_desk()
        if self._sender is not None:
            self._sender.close()
        self._desk = self._sender = None

    def _refit(self, version: int, stream: Stream | None) -> RefitReport:
        together = self._team.together
        if self._sender is None:
            receivers = sum(together(lambda: sum(link.restart() for link in self._links)))
            together(lambda: self._start_sender(receivers))
        together(lambda: self._offload("optimizer"))

        began = time.perf_counter()
        together(self._open)
        report = self._push(version, stream)
        changed = any(together(lambda: self._confirm(version)))
        self._version = version
        seconds = max(together(lambda: self._release(version) - began))

        if changed:
            self._ways = merge_ways(together(lambda: merge_ways(map(Link.ways, self._links))))
        return RefitReport(
            **{field.name: getattr(report, field.name) for field in fields(report)},
            in_place=[name for name, why in self._ways.items() if not why],
            delivered={name: why for name, why in self._ways.items() if why},
            paused_seconds=seconds,
        )

    def _start_sender(self, receivers: int) -> None:
        if not receivers:
            raise UsageError("no rank was given a server")
        self._sender = self._make_sender(receivers=receivers)
        if self._links:
            self._desk = self._make_desk()
            self._close_desk = weakref.finalize(self, self._desk.close)

    def _open(self) -> None:
        if desk := self._desk:
            _each(lambda link: link.open(desk), self._links)

    def _offload(self, kind: str) -> None:
        if self._offloader is not None:
            self._offloader.offload(kind)

    def _push(self, version: int, stream: Stream | None) -> Report:
        """A failure is raised on every rank, so no collective follows: a rank may have died."""
        assert self._sender is not None
        if self._desk is None:
            return self._sender.push(version, tensors=stream)
        try:
            with self._desk.attending():
                for link in self._links:
                    link.start_update(self._desk, give_up=self._sender.close)
                return self._sender.push(version, tensors=stream)
        except Exception as error:
            cause = next(filter(None, map(Link.lost, self._links)), None) or error
            for link in self._links:
                with contextlib.suppress(RefitError):
                    link.wind_up(refused=isinstance(cause, MismatchError | UsageError))
            if cause is error:
                raise
            raise cause from None

    def _confirm(self, version: int) -> bool:
        changes = [link.confirm(version, self._timeout) for link in self._links]
        self._offload("params")
        return any(changes)

    def _release(self, version: int) -> float:
        _each(lambda link: link.control.release(version), self._links)
        return time.perf_counter()


def _each(step: Callable[[Link], None], links: Sequence[Link]) -> None:
    """Take the step for all servers at once, since each may wait for requests or for memory."""
    if len(links) == 1:
        step(links[0])
    elif links:
        with ThreadPoolExecutor(len(links)) as pool:
            list(pool.map(step, links))
