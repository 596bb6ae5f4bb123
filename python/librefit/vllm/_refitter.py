"""The trainer's side for vLLM."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal, get_args

from librefit._errors import PeerError, UsageError
from librefit._pieces import Source
from librefit.engines._control import Control, Seats
from librefit.engines._driver import DEFAULT_TIMEOUT, Driver, Options
from librefit.engines._orders import Note, Order
from librefit.vllm._api import Api, LlmApi, ServerApi

if TYPE_CHECKING:
    from typing_extensions import Unpack

Pause = Literal["wait", "abort", "keep"]


class Refitter(Driver):
    """Refits vLLM servers from a trainer. Make one on every trainer rank, and call `refit`.

    `servers` is the URL of a `vllm serve`, a `vllm.LLM`, a list of these, or None on a rank that
    holds no `LLM`. `pause` says what becomes of requests under way: they finish first ("wait"),
    they end early ("abort"), or they go on under the new weights ("keep"). `api_key` is the
    server's, if it has one. The other keywords are those of `Driver`.
    """

    def __init__(
        self,
        source: Source | None,
        servers: Any,
        endpoint: str,
        *,
        pause: Pause = "wait",
        api_key: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        **options: Unpack[Options],
    ) -> None:
        if pause not in get_args(Pause):
            raise UsageError(f"pause is {pause!r}; it must be one of {get_args(Pause)}")

        def control_of(server: Any) -> Control:
            if isinstance(server, str):
                return VllmControl(ServerApi(server, timeout, api_key), pause)
            return VllmControl(LlmApi(server), pause)

        super().__init__(source, servers, endpoint, control_of, timeout=timeout, **options)


class VllmControl(Control):
    """vLLM serves again as soon as a wake-up leaves nothing asleep, even if nothing was asleep.

    So the weights are woken only if the workers say that they sleep, and the KV cache last of all.
    """

    def __init__(self, api: Api, pause: Pause) -> None:
        self.label = api.label
        self._api, self._mode = api, pause
        self._was_serving = False

    def seats(self) -> Seats:
        return self._api.seats()

    def open(self, connect: Callable[[], list[Note]]) -> None:
        notes = connect()
        self._was_serving = not self._api.is_sleeping()
        # "wait" would run the requests that a paused server holds, perhaps on torn weights.
        self._api.pause(self._mode if self._was_serving else "keep")
        self.paused = True
        if any(note.memory != "awake" for note in notes) and self._api.wake_up(["weights"]):
            self._api.pause("keep")
        if not any(note.updating for note in notes):
            self._api.start_update()

    def send(self, order: Order) -> None:
        send = self._api.connect if order.action == "connect" else self._api.update
        send({"librefit": asdict(order)})

    def release(self, version: int) -> None:
        self._api.finish_update(str(version))
        if not self._api.clear_caches():
            raise PeerError(f"{self.label} has the new weights, but could not clear its caches")
        self._resume()

    def withdraw(self) -> None:
        if self._was_serving:
            self._api.finish_update(None)
            self._resume()

    def _resume(self) -> None:
        self._api.wake_up(["scheduling"] if self._was_serving else [])
        self.paused = False
