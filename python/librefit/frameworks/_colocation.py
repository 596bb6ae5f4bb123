"""A trainer that takes turns on its GPUs with vLLM engines, which its framework manages."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch

from librefit._offload import Offloader
from librefit._transformers import from_transformers
from librefit.engines._control import Seats
from librefit.engines._driver import Driver, RefitReport
from librefit.engines._orders import Note
from librefit.engines._sockets import tcp_endpoint
from librefit.engines._team import Team
from librefit.vllm._refitter import VllmControl


class Engine(Protocol):
    """The calls of vLLM's weight transfer, by whatever way the framework reaches them."""

    label: str

    def seats(self) -> Seats: ...
    def connect(self, info: dict[str, Any]) -> None: ...
    def start_update(self) -> None: ...
    def update(self, info: dict[str, Any]) -> None: ...
    def finish_update(self, version: str | None) -> None: ...


class _ManagedControl(VllmControl):
    """The framework wakes the weights before a refit, and the KV cache only after a good one."""

    def __init__(self, engine: Any) -> None:
        super().__init__(engine, "keep")

    def open(self, connect: Callable[[], list[Note]]) -> None:
        if not any(note.updating for note in connect()):
            self._api.start_update()

    def release(self, version: int) -> None:
        self._api.finish_update(str(version))

    def withdraw(self) -> None:
        self._api.finish_update(None)


class Colocation:
    """Make one on every trainer rank, while the model and the optimizer are on their device."""

    def __init__(self, model: torch.nn.Module, optimizer: object, **options: Any) -> None:
        """`options` are those of `librefit.vllm.Refitter`."""
        self._source = from_transformers(model)
        self._offloader = Offloader(model, optimizer)
        self._options = options
        self._away: set[str] = set()
        self._connection = contextlib.ExitStack()
        self._driver: Driver | None = None

    def move(self, *, away: bool, model: bool, optimizer: bool) -> None:
        kinds = {"params", "grads"} if model else set()
        kinds |= {"optimizer"} if optimizer else set()
        self._place(self._away | kinds if away else self._away - kinds)

    @contextlib.contextmanager
    def resident(self, *kinds: str) -> Iterator[None]:
        """Restore those kinds, or all, for a while. Offloaded tensors cannot be read."""
        away = self._away
        self._place(away - set(kinds) if kinds else set())
        try:
            yield
        finally:
            self._place(away)

    def _place(self, away: set[str]) -> None:
        if leaving := away - self._away:
            self._offloader.offload(*leaving)
        if returning := self._away - away:
            self._offloader.restore(*returning)
        self._away = away

    def connect(self, engines: Sequence[Engine]) -> None:
        """Collective. Refit rank 0's `engines` from now on."""
        self.close()
        team = Team(None)
        hosts = len(set(team.together(socket.gethostname)))
        endpoint = team.together(lambda: self._make_endpoint(hosts) if team.rank == 0 else "")[0]
        own = list(engines) if team.rank == 0 else None
        driver = Driver(self._source, own, endpoint, _ManagedControl, **self._options)
        self._driver = self._connection.enter_context(driver)

    def _make_endpoint(self, hosts: int) -> str:
        """A key asks for TCP even on one host, where engines may not see the trainer's files."""
        if hosts > 1 or self._options.get("key") or os.environ.get("REFIT_KEY"):
            with socket.create_server(("", 0)) as free:
                host = os.environ.get("MASTER_ADDR") or socket.gethostname()
                return tcp_endpoint(host, free.getsockname()[1])
        folder = self._connection.enter_context(tempfile.TemporaryDirectory(prefix="refit"))
        return f"ipc://{folder}/refit"

    def refit(self, version: int | None = None) -> RefitReport:
        """Collective."""
        assert self._driver is not None, "connect comes first"
        with self.resident("params"):
            return self._driver.refit(version)

    def close(self) -> None:
        self._driver = None
        self._connection.close()


def metrics(report: RefitReport) -> dict[str, float]:
    return {"refit/seconds": report.seconds, "refit/bytes": report.bytes}


def ask(method: Any, *arguments: object) -> Any:
    """Call a Ray actor's method, and wait for its result."""
    return method.remote(*arguments).future().result()
