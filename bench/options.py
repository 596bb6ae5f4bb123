"""What every benchmark is told, and how it repeats and survives its measurements."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from bench.figures import FAILED, record
from bench.processes import RemoteError

_Result = TypeVar("_Result")

FEWEST_ROUNDS = 2
SECONDS_PER_ROUND = 0.7


@dataclass(frozen=True)
class Options:
    device: str
    scale: float
    rounds: int
    folder: str
    """For scratch files."""

    def versions(self, first: int) -> Iterator[int]:
        """Count the timed rounds. A slow method gets fewer, so that a run's length is bounded."""
        deadline = time.monotonic() + SECONDS_PER_ROUND * self.rounds
        for done in range(self.rounds):
            if done >= FEWEST_ROUNDS and time.monotonic() > deadline:
                return
            yield first + done


def measure_each(names: Iterable[str], measure: Callable[[str], _Result]) -> dict[str, _Result]:
    """Return the results of those that worked. Each failure is recorded in its place."""
    results = {}
    for name in names:
        try:
            results[name] = measure(name)
        except RemoteError as error:
            record(f"{name} {FAILED}", str(error))
    return results
