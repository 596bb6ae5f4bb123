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
    """A step may take thrice its part of what is left, if the later ones keep half of theirs."""
    part = seconds_left * share / (share + sum(later_shares))
    return min(3 * part, (seconds_left + part) / 2) - GRACE_SECONDS


def run(command: Command, limit: float, log: Path) -> Outcome:
    """Append the command's output to `log`, and return what it recorded, however it ended."""
    if limit <= 0:
        return Outcome([], 0, "no time was left")
    start, logged = time.monotonic(), log.stat().st_size
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        record = Path(folder, "figures")
        # With TMPDIR here, a step that is killed leaves no files.
        own = {figures.FILE_VARIABLE: str(record), "TMPDIR": folder}
        status = _execute(command.arguments, {**command.environment, **own}, limit, log)
        found = figures.read(record)
    failure = ""
    if status is None:
        failure = f"stopped at its limit of {limit:.0f} s"
    elif status and any(figure.is_failure for figure in found):
        failure = "the errors follow"
    elif status:
        last_lines = log.read_bytes()[logged:].decode(errors="replace").strip().splitlines()[-1:]
        failure = ": ".join([f"status {status}", *last_lines])
    return Outcome(found, time.monotonic() - start, failure)


def _execute(arguments: tuple, variables: dict[str, str], limit: float, log: Path) -> int | None:
    """Return the status, or None if the limit was reached."""
    environment = {**os.environ, **variables, "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    with log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments],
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
        _signal_group(process, signal.SIGABRT)  # each Python logs where it stands
        return None
    finally:
        if process.returncode != 0:
            _signal_group(process, signal.SIGKILL)


def _signal_group(process: subprocess.Popen, number: int) -> None:
    """It does not wait for the end, since a process that is stuck in the driver may have none."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)
        time.sleep(GRACE_SECONDS / 2)
