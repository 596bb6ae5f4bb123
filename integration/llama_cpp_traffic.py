"""Requests that keep arriving, and what a fresh server would have answered."""

import itertools
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from llama_cpp_server import ONE_SLOT, Answer, RequestFailed, Server, wait_until

# They share no prefix, so the server has either all of one cached or none of it.
PROMPTS = [list(range(first, first + 7 * length, 7)) for first, length in [(40, 9), (41, 14)]]
CLIENTS = 3


@dataclass
class Exchange:
    prompt: int
    start: float
    end: float
    outcome: Answer | RequestFailed


class Fresh:
    """The answers of a server without the shim that was started from a file."""

    def __init__(self, model: Path, exact: bool = True) -> None:
        self._exact = exact
        with Server(model, *ONE_SLOT) as server:
            # The second comes from the prompt cache, which rounds differently.
            self.answers = [(server.ask(prompt), server.ask(prompt)) for prompt in PROMPTS]
        assert all(cold.cached == 0 < warm.cached for cold, warm in self.answers)

    def gave(self, exchange: Exchange) -> bool:
        answer = exchange.outcome
        if not isinstance(answer, Answer):
            return False
        expected = self.answers[exchange.prompt][answer.cached > 0]
        return answer == expected if self._exact else answer.is_near(expected)

    def check(self, exchanges: Iterable[Exchange]) -> None:
        for exchange in exchanges:
            assert self.gave(exchange), f"{exchange} is not in {self.answers[exchange.prompt]}"


class Traffic:
    """Several clients, so that the server always has a request running and more waiting."""

    def __init__(self, server: Server) -> None:
        self.exchanges: list[Exchange] = []
        self._server = server
        self._stopping = False
        self._clients = [threading.Thread(target=self._ask, args=(n,)) for n in range(CLIENTS)]

    def __enter__(self) -> "Traffic":
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        running = self._is_running()
        self._stopping = True
        for client in self._clients:
            client.join()
        assert failure or running, "a client failed"

    def _is_running(self) -> bool:
        return all(client.is_alive() for client in self._clients)

    def _ask(self, first: int) -> None:
        for turn in itertools.count(first):
            if self._stopping:
                return
            prompt, start = turn % len(PROMPTS), time.monotonic()
            try:
                outcome = self._server.ask(PROMPTS[prompt])
            except RequestFailed as failure:
                outcome = failure
                time.sleep(0.01)
            self.exchanges.append(Exchange(prompt, start, time.monotonic(), outcome))

    def sample(self) -> list[Exchange]:
        """Wait for a few requests that start from now on, and return them."""
        now = time.monotonic()

        def newer() -> list[Exchange]:
            assert self._is_running(), "a client failed"
            return [exchange for exchange in self.exchanges if exchange.start > now]

        wait_until(lambda: len(newer()) >= 2 * CLIENTS, "answers")
        return newer()
