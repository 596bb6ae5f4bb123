"""What every benchmark is told, and how it repeats and survives its measurements."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bench.figures import FAILED, record
from bench.processes import RemoteError

_Result = TypeVar("_Result")

ROOT = Path(__file__).resolve().parents[1]
FEWEST_ROUNDS = 2


@dataclass(frozen=True)
class Options:
    device: str
    scale: float
    rounds: int
    folder: str
    """For scratch files."""
    build: Path
    """Holds the C programs."""
    corrupt: bool = False
    """Flips a bit of a destination before each check."""
    seconds_per_round: float = 0.7

    def wants_more(self, rounds_done: int, seconds_spent: float) -> bool:
        """A slow method gets fewer rounds, so that a run's length is bounded."""
        in_time = (
            rounds_done < FEWEST_ROUNDS or seconds_spent < self.seconds_per_round * self.rounds
        )
        return in_time and rounds_done < self.rounds

    def versions(self, first: int) -> Iterator[int]:
        """Count the timed rounds of a method that runs alone."""
        start, done = time.monotonic(), 0
        while self.wants_more(done, time.monotonic() - start):
            yield first + done
            done += 1


def measure_each(names: Iterable[str], measure: Callable[[str], _Result]) -> dict[str, _Result]:
    """Return the results of those that worked. Each failure is recorded in its place."""
    results = {}
    for name in names:
        try:
            results[name] = measure(name)
        except RemoteError as error:
            record(f"{name} {FAILED}", str(error))
    return results
