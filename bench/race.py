"""Methods and their limit, timed in turn, since a shared machine's speed drifts within seconds."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median

from bench.options import Options


@dataclass(frozen=True)
class Lap:
    """One update that has been checked."""

    seconds: float
    staging_bytes: int = 0
    routes: dict[str, int] = field(default_factory=dict)
    phases: dict[str, float] = field(default_factory=dict)


Entrant = Callable[[int], Lap]
"""Moves the version that it is given."""
Limit = Callable[[], float]
"""Samples the seconds that the work would take at the machine's best."""


@dataclass
class Record:
    """An entrant's first update, and then its rounds, each with the limit sampled just before."""

    first: Lap
    laps: list[Lap] = field(default_factory=list)
    limits: list[float] = field(default_factory=list)

    @property
    def times(self) -> list[float]:
        return [lap.seconds for lap in self.laps]

    @property
    def seconds(self) -> float:
        return median(self.times)

    @property
    def staging_bytes(self) -> int:
        return max(lap.staging_bytes for lap in self.laps)

    @property
    def over_limit(self) -> float:
        return _median_ratio(self.times, self.limits)

    def speedup_over(self, other: "Record") -> float:
        return _median_ratio(other.times, self.times)


def _median_ratio(tops: list[float], bottoms: list[float]) -> float:
    """Only the rounds that both took part in count."""
    return median(top / bottom for top, bottom in zip(tops, bottoms, strict=False))


def run(options: Options, entrants: Mapping[str, Entrant], limit: Limit) -> dict[str, Record]:
    versions = itertools.count(1)
    records = {name: Record(entrant(next(versions))) for name, entrant in entrants.items()}
    for done in range(options.rounds):
        for name, record in records.items():
            if options.wants_more(done, sum(record.times)):
                record.limits.append(limit())
                record.laps.append(entrants[name](next(versions)))
    return records
