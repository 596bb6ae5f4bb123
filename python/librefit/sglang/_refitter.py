"""The trainer's side for SGLang."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, get_args

from librefit._errors import PeerError, UsageError
from librefit._pieces import Source
from librefit.engines._control import Control, Http, Seats
from librefit.engines._driver import DEFAULT_TIMEOUT, Driver, Options
from librefit.engines._orders import Note, Order
from librefit.sglang._loader import LOADER, pack

if TYPE_CHECKING:
    from typing_extensions import Unpack

Pause = Literal["abort", "retract"]


class Refitter(Driver):
    """Refits SGLang servers from a trainer. Make one on every trainer rank, and call `refit`.

    `servers` is a URL or a list of them. `pause` says what becomes of requests under way: they end
    early ("abort"), or they go on under the new weights ("retract"). `api_key` is the server's
    `--admin-api-key`. The other keywords are those of `Driver`.
    """

    def __init__(
        self,
        source: Source | None,
        servers: str | Sequence[str],
        endpoint: str,
        *,
        pause: Pause = "abort",
        api_key: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        **options: Unpack[Options],
    ) -> None:
        if pause not in get_args(Pause):
            raise UsageError(f"pause is {pause!r}; it must be one of {get_args(Pause)}")

        def control_of(url: str) -> Control:
            http = Http(url, timeout, api_key, "is it an SGLang server?")
            return SglangControl(http, pause)

        super().__init__(source, servers, endpoint, control_of, timeout=timeout, **options)


class SglangControl(Control):
    def __init__(self, http: Http, pause: Pause) -> None:
        self.label = http.url
        self._http, self._mode = http, pause
        self._ranks = 0

    def seats(self) -> Seats:
        info = self._http.get("/server_info")
        if info["version"].startswith("0.5."):  # it ends when asked to wake what is awake
            raise UsageError(f"{self.label} is SGLang {info['version']}; refits need 1.0 or later")
        if LOADER not in (info.get("custom_weight_loader") or ()):
            raise UsageError(f"start {self.label} with --custom-weight-loader {LOADER}")
        if info["dp_size"] != 1:
            raise UsageError(f"{self.label} has --dp-size, and so does not call custom loaders")
        self._ranks = info["tp_size"] * info["pp_size"]
        return Seats(self._ranks, self._ranks)

    def open(self, connect: Callable[[], list[Note]]) -> None:
        self._http.post("/pause_generation", {"mode": self._mode})
        self.paused = True
        self._http.post("/resume_memory_occupation", {"tags": ["weights"]})
        try:
            self._http.post("/begin_weight_update", {"selector": "target"})
        except PeerError as error:
            if "already open" not in str(error):  # a failed refit leaves its session to the next
                raise
        connect()

    def send(self, order: Order) -> None:
        request = {
            "serialized_named_tensors": [pack(order)] * self._ranks,
            "load_format": LOADER,
            "selector": "target",
            "flush_cache": False,
        }
        self._http.post("/update_weights_from_tensor", request, patient=order.action == "update")

    def release(self, version: int) -> None:
        self._http.post("/end_weight_update", {})
        self._http.post("/resume_memory_occupation", {})
        self._http.post("/flush_cache")
        request = {"new_version": str(version), "abort_all_requests": False}
        self._http.post("/update_weight_version", request)
        self._http.post("/continue_generation", {})
        self.paused = False

    def withdraw(self) -> None:
        """Stay paused: ending the session would post-process the old weights a second time."""
