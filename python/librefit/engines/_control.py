"""What the trainer asks of an inference server."""

import http.client
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from librefit._errors import PeerError, RefitTimeout, UsageError
from librefit.engines._orders import Note, Order

_LONGEST_REPLY = 1000


class Seats(NamedTuple):
    world_size: int
    """The ranks of the engine."""
    reached: int
    """Those that this control reaches, which is all unless each trainer rank holds one."""
    shared_name: str = ""
    """What all of its controls call an engine that has several."""


class Control(ABC):
    """One server's life cycle. Each method either succeeds or raises."""

    label: str
    """Names the server in messages."""
    paused = False
    """Whether this control has left the server paused."""

    @abstractmethod
    def seats(self) -> Seats: ...

    @abstractmethod
    def open(self, connect: Callable[[], list[Note]]) -> None:
        """Pause, wake the weights, and call `connect` as soon as orders can be sent.

        The server may be in any state that a dead trainer left, and must not serve meanwhile.
        """

    @abstractmethod
    def send(self, order: Order) -> None:
        """Give the order to every rank, and return when all have carried it out."""

    @abstractmethod
    def release(self, version: int) -> None:
        """Close the update, wake the KV cache, clear the caches and serve."""

    @abstractmethod
    def withdraw(self) -> None:
        """After a refusal, serve the old weights again if that is how `open` found the server."""


class Http:
    def __init__(self, url: str, timeout: float, api_key: str | None, hint: str) -> None:
        """`hint` says how to start the server so that it has the routes."""
        parts = urlsplit(str(url))
        if parts.scheme not in ("http", "https") or not parts.netloc:
            raise UsageError(f"{url!r} is not a server's URL, such as http://127.0.0.1:8000")
        secure = parts.scheme == "https"
        self._connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        self._address, self._prefix = parts.netloc, parts.path.rstrip("/")
        self._headers = {"Content-Type": "application/json"}
        if api_key is not None:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self.url, self._timeout, self._hint = url, timeout, hint

    def get(self, route: str) -> Any:
        return self._request("GET", route, None, self._timeout)

    def post(self, route: str, body: object = None, *, patient: bool = False) -> Any:
        """A `patient` call has no deadline, since the transfer that it waits for has its own."""
        return self._request("POST", route, json.dumps(body), None if patient else self._timeout)

    def _request(self, method: str, route: str, body: str | None, timeout: float | None) -> Any:
        call = f"{method} {route}"
        connection = self._connect(self._address, timeout=timeout)
        try:
            connection.request(method, self._prefix + route, body, self._headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        except TimeoutError as error:
            raise RefitTimeout(f"{self.url} did not answer {call} in {timeout} s") from error
        except (OSError, http.client.HTTPException) as error:
            raise PeerError(f"{self.url} did not answer {call}: {error}") from error
        finally:
            connection.close()
        if response.status != http.client.OK:
            hint = {401: "; give api_key=", 404: f"; {self._hint}"}.get(response.status, "")
            reply = text[:_LONGEST_REPLY]
            raise PeerError(f"{self.url} answered {call} with {response.status}: {reply}{hint}")
        is_json = "json" in response.getheader("Content-Type", "")
        return json.loads(text) if is_json else text
