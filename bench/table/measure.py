"""Running one row."""

import contextlib
from functools import partial
from typing import NamedTuple

from bench import limits, offload, race, teams
from bench.options import Options
from bench.processes import Remote
from bench.table.rows import DIRECT, IN_C, Row
from bench.workloads import Workload

_LIMITS = {"copy": limits.copy, "wire": limits.wire}
_OFFLOADERS = {"offload": "librefit", "tensor-by-tensor": "pageable"}


class Measures(NamedTuple):
    records: dict[str, race.Record]
    idle: dict[str, dict[str, float]]
    """By method and side, the share of a core that is used between updates."""


def measure(options: Options, row: Row, workload: Workload, idle_seconds: float) -> Measures:
    if row.limit == "link":
        return Measures(_offload(options, row, workload), {})
    with contextlib.ExitStack() as stack:
        lineup = _lineup(stack, options, row, workload)
        entrants = {method: partial(lineup[method].refit, method) for method in row.methods}
        records = race.run(options, entrants, _LIMITS[row.limit](options, workload))
        idlers = [method for method in row.methods if row.latency and method in DIRECT]
        return Measures(records, {m: lineup[m].idle(m, idle_seconds) for m in idlers})


def _lineup(
    stack: contextlib.ExitStack, options: Options, row: Row, workload: Workload
) -> dict[str, teams.Team]:
    """The methods in Python have one team, and each in C has its own."""
    lineup = {}
    if in_python := [method for method in row.methods if method not in IN_C]:
        team = stack.enter_context(teams.in_python(options, workload, in_python))
        lineup = dict.fromkeys(in_python, team)
    for method in IN_C.keys() & row.methods:
        lineup[method] = stack.enter_context(teams.in_c(options, workload, IN_C[method]))
    return lineup


def _offload(options: Options, row: Row, workload: Workload) -> dict[str, race.Record]:
    with contextlib.ExitStack() as stack:
        holders = [
            stack.enter_context(Remote(offload.Holder, options, workload, _OFFLOADERS[method]))
            for method in row.methods
        ]
        size = holders[0].call("size")

        def trip(holder: Remote, version: int) -> race.Lap:
            out, back = (size * seconds for seconds in holder.call("trip", version))
            return race.Lap(out + back, phases={"offload": out, "restore": back})

        def link() -> float:
            return size * sum(holders[0].call("link_trip"))

        link()  # the first one makes the file
        entrants = {
            m: partial(trip, holder) for m, holder in zip(row.methods, holders, strict=True)
        }
        return race.run(options, entrants, link)
