"""A row's measures as the plain data of results.json, with ratios and targets."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from bench.figures import Target
from bench.race import Record
from bench.table.measure import Measures
from bench.table.rows import DIRECT, FLOATS, Row
from bench.workloads import Workload

Data = dict[str, Any]

LATENCY_MS = 0.5
IDLE_MS_PER_SECOND = 1  # "none": a waiting call still asks ten times a second whether to stop
WORST = 5

_TYPE_NAMES = {dtype: name for name, dtype in FLOATS.items()}


def describe(row: Row, workload: Workload) -> Data:
    """Return what is known of a row before it runs. `large` is judged at full scale."""
    return {
        "name": row.name,
        "source_bytes": workload.source_bytes,
        "destination_bytes": workload.destination_bytes,
        "tensors": len(workload.model.shapes()),
        "ranks": [workload.trainers, workload.engines],
        "types": [_TYPE_NAMES[workload.trainer_dtype], _TYPE_NAMES[workload.engine_dtype]],
        "large": row.is_large,
        "note": row.note,
        "methods": {},
    }


def summarize(row: Row, measures: Measures) -> Data:
    methods = {method: _method(record) for method, record in measures.records.items()}
    for method in row.ours:
        summary = methods[method]
        summary |= _against_peers(row, method, measures.records)
        if method in measures.idle:
            summary["idle_cpu_ms"] = {side: 1e3 * x for side, x in measures.idle[method].items()}
        summary["targets"] = [
            {"name": name, "target": str(target), "value": value, "met": target.met_by(value)}
            for name, value, target in _targets(row, method, summary)
        ]
    samples = [sample for record in measures.records.values() for sample in record.limits]
    return {"limit": {"kind": row.limit, "ms": _spread(samples)}, "methods": methods}


def ours(row: Data) -> Data:
    return {name: method for name, method in row["methods"].items() if "targets" in method}


def worst(rows: list[Data]) -> list[Data]:
    """Rank the large rows by their leading method. A small row's time is latency, not copying."""
    leaders = [
        {"row": row["name"], "method": name, "over_limit": method["over_limit"]}
        for row in rows
        for name, method in list(ours(row).items())[:1]
        if row["large"]
    ]
    return sorted(leaders, key=lambda leader: -leader["over_limit"])[:WORST]


def _spread(seconds: list[float]) -> Data:
    return {"median": 1e3 * median(seconds), "min": 1e3 * min(seconds), "max": 1e3 * max(seconds)}


def _method(record: Record) -> Data:
    summary = {
        "ms": _spread(record.times),
        "first_ms": 1e3 * record.first.seconds,
        "rounds": len(record.laps),
        "over_limit": record.over_limit,
        "staging_bytes": record.staging_bytes,
    }
    last = record.laps[-1]
    phases = {name: median(lap.phases.get(name, 0) for lap in record.laps) for name in last.phases}
    details = {"routes": last.routes, "phases": phases}
    return summary | {name: detail for name, detail in details.items() if detail}


def _against_peers(row: Row, method: str, records: dict[str, Record]) -> Data:
    speedups = {peer: records[method].speedup_over(records[peer]) for peer in row.rivals(method)}
    fastest = min(speedups, key=speedups.__getitem__, default=None)
    return {"fastest_peer": fastest, "speedup": speedups.get(fastest), "speedups": speedups}


def _targets(row: Row, method: str, summary: Data) -> Iterator[tuple[str, float, Target]]:
    if row.is_large and method in (*DIRECT, "network"):
        yield "limit", summary["over_limit"], Target("<=", row.bound)
    if summary["fastest_peer"]:
        yield "peer", summary["speedup"], Target(">=", 1)
    if row.latency and method.startswith("c-"):
        yield "ms", summary["ms"]["median"], Target("<", LATENCY_MS)
    if "idle_cpu_ms" in summary:
        yield "idle", max(summary["idle_cpu_ms"].values()), Target("<", IDLE_MS_PER_SECOND)
