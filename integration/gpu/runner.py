"""Running one step under a time limit."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import figures
from integration.gpu.steps import ROOT, Command

GRACE_SECONDS = 2


@dataclass(frozen=True)
class Outcome:
    figures: list[figures.Figure]
    seconds: float
    failure: str = ""


def time_limit(seconds_left: float, share: float, later_shares: list[float]) -> float:
    """A step may take twice its part of what is left, while the later ones keep half of theirs."""
    part = seconds_left * share / (share + sum(later_shares))
    return min(2 * part, (seconds_left + part) / 2) - GRACE_SECONDS


def run(command: Command, limit: float, log: Path) -> Outcome:
    """Append the command's output to `log`, and return what it recorded, however it ended."""
    if limit <= 0:
        return Outcome([], 0, "no time was left")
    start, logged = time.monotonic(), log.stat().st_size
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "figures")
        status = _execute(command, limit, log, record)
        found = figures.read(record)
    failure = ""
    if status is None:
        failure = f"stopped at its limit of {limit:.0f} s"
    elif status:
        last_lines = log.read_bytes()[logged:].decode(errors="replace").strip().splitlines()[-1:]
        failure = ": ".join([f"status {status}", *last_lines])
    return Outcome(found, time.monotonic() - start, failure)


def _execute(command: Command, limit: float, log: Path, record: Path) -> int | None:
    environment = {**os.environ, **command.environment, figures.FILE_VARIABLE: str(record)}
    environment |= {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    with log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, *command.arguments],
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return process.wait(limit)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.returncode != 0:
            _stop(process)


def _stop(process: subprocess.Popen) -> None:
    """End the step's process group. SIGABRT first makes each Python log where it stands."""
    for number in (signal.SIGABRT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
            time.sleep(GRACE_SECONDS / 2)
    process.poll()  # no wait, since a process that is stuck in the driver may never end
