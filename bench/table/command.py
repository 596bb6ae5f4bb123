"""Run the table: every route and shape, beside the peers' methods and the limit."""

import argparse
import json
import shlex
import sys
import time
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from subprocess import CalledProcessError

import torch

from bench import devices
from bench.options import ROOT, Options
from bench.processes import RemoteError
from bench.table import chart, machine, markdown, results
from bench.table.measure import measure
from bench.table.rows import IN_C, ROWS, Row
from bench.workloads import Workload

QUICK_BYTES = 500_000
QUICK_SCALE = 0.001
IDLE_SECONDS, QUICK_IDLE_SECONDS = 1.0, 0.1
GATHER_SECONDS_PER_ROUND = 0.25  # over Gloo it is too slow to be worth every round
SPARE_BYTES = 2 << 30
PROGRAMS = ("bench/driver", "bench/wire", "cli/refit")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    methods = list(dict.fromkeys(method for row in ROWS for method in row.methods))
    add = parser.add_argument
    add("--rows", nargs="+", default=["*"], metavar="PATTERN", help="shell patterns of row names")
    add(
        "--methods",
        nargs="+",
        default=methods,
        choices=methods,
        metavar="METHOD",
        help=", ".join(methods),
    )
    add("--quick", action="store_true", help="tiny rows and one round, to check the results")
    add("--corrupt", action="store_true", help="flip a bit before each check, which must fail")
    add("--out", type=Path, default=ROOT / "build/bench", help="for the results (build/bench)")
    add("--chart", action="store_true", help="also write the chart to docs/bench.svg")


def run(given: argparse.Namespace, options: Options) -> int:
    if missing := [name for name in PROGRAMS if not (options.build / name).exists()]:
        sys.exit(f"{options.build / missing[0]} is missing; run 'make tested-release'")
    selected = _select(given)
    print(markdown.HEADER)
    rows = [_run_row(row, given, options) for row in selected]
    _write(given, rows)
    return any(row["status"].startswith("failed") for row in rows)


def _select(given: argparse.Namespace) -> list[Row]:
    for pattern in given.rows:
        if not any(fnmatchcase(row.name, pattern) for row in ROWS):
            sys.exit(f"No row matches '{pattern}'. There are: {' '.join(row.name for row in ROWS)}")
    rows = [
        replace(row, methods=tuple(method for method in row.methods if method in given.methods))
        for row in ROWS
        if any(fnmatchcase(row.name, pattern) for pattern in given.rows)
    ]
    return [row for row in rows if row.ours] or sys.exit(
        "Those rows have none of our methods left."
    )


def _fit(row: Row, given: argparse.Namespace, options: Options) -> tuple[Row, Workload, Options]:
    """Apply the command's arguments to a row. The C driver holds only host memory."""
    device = "cuda" if row.gpus else "cpu" if row.host_only or row.latency else options.device
    options = replace(
        options, device=device, rounds=given.rounds or row.rounds, corrupt=given.corrupt
    )
    if "gather" in row.methods:
        options = replace(options, seconds_per_round=GATHER_SECONDS_PER_ROUND)
    if device != "cpu":
        row = replace(row, methods=tuple(method for method in row.methods if method not in IN_C))
    if not given.quick:
        return row, row.workload.scaled(options.scale), options
    short = replace(row.workload, model=row.workload.model.shortened())
    tiny = short.scaled(min(1, QUICK_BYTES / short.source_bytes))
    return row, tiny, replace(options, scale=QUICK_SCALE, rounds=given.rounds or 1)


def _obstacle(row: Row, workload: Workload, options: Options) -> str | None:
    if row.gpus > torch.cuda.device_count():
        return "needs GPUs"
    if not row.ours:
        return "needs the host"
    needed = workload.traffic + SPARE_BYTES
    if needed > devices.DEVICES[options.device]().free_bytes():
        return f"needs {needed / 1e9:.0f} GB of free memory"
    return None


def _run_row(row: Row, given: argparse.Namespace, options: Options) -> results.Data:
    start = time.monotonic()
    row, workload, options = _fit(row, given, options)
    data = results.describe(row, workload) | {"device": options.device, "status": "ok"}
    if obstacle := _obstacle(row, workload, options):
        data["status"] = f"skipped: {obstacle}"
    else:
        idle_seconds = QUICK_IDLE_SECONDS if given.quick else IDLE_SECONDS
        try:
            data |= results.summarize(row, measure(options, row, workload, idle_seconds))
        except (RemoteError, CalledProcessError) as error:
            data["status"] = f"failed: {error}"
    print(*markdown.lines(data), sep="\n", flush=True)
    return data | {"harness_seconds": time.monotonic() - start}


def _write(given: argparse.Namespace, rows: list[results.Data]) -> None:
    everything = {
        "command": shlex.join(["python", "-m", "bench", *sys.argv[1:]]),
        "full_size": given.scale == 1 and not given.quick,
        "hardware": machine.hardware(),
        "versions": machine.versions(),
        "rows": rows,
        "worst": results.worst(rows),
    }
    given.out.mkdir(parents=True, exist_ok=True)
    (given.out / "results.json").write_text(json.dumps(everything, indent=1) + "\n")
    (given.out / "results.md").write_text(markdown.page(everything))
    for folder in [given.out, *([ROOT / "docs"] if given.chart else [])]:
        (folder / "bench.svg").write_text(chart.svg(rows))
    print(f"\n{markdown.remarks(everything)}\n\nThe results are in {given.out}.")
