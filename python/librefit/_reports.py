"""What an update did, or would do."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass


class Routes(dict[str, int]):
    """Bytes by route. A route that was not used is absent, and reads as 0."""

    def __missing__(self, route: str) -> int:
        return 0


@dataclass(slots=True)
class Report:
    """One finished update. A sender's `bytes` and `routes` count all the receivers."""

    routes: Routes
    version: int
    bytes: int
    seconds: float
    staging_bytes: int
    """The rings that this rank holds or maps."""
    receivers: int
    why: str
    """Why some bytes did not take the direct route, or ""."""
    phases: dict[str, float]
    """`seconds`, by phase. A sender's from "plan" on are those of the last receiver to finish."""


@dataclass(slots=True)
class PlanRow:
    """What would go from one sender rank to one receiver rank."""

    routes: Routes
    engine: str
    receiver: int
    sender: int
    staging_bytes: int


@dataclass(slots=True)
class Plan:
    """How a push would go. It prints as a table, followed by any mismatches."""

    rows: list[PlanRow]
    mismatches: str
    """The text of the `MismatchError` that a push would raise, or ""."""
    table: str

    @property
    def routes(self) -> Routes:
        return Routes(sum((Counter(row.routes) for row in self.rows), Counter[str]()))

    @property
    def bytes(self) -> int:
        return sum(self.routes.values())

    @property
    def staging_bytes(self) -> int:
        """Of all the sender ranks together."""
        return sum(row.staging_bytes for row in self.rows)

    def __repr__(self) -> str:
        return (self.table + self.mismatches).rstrip()
