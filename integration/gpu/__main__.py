"""Run every test and benchmark that needs a GPU, and print a table.

Without a GPU it rehearses the steps, on the CPU or against the driver's double.
"""

import argparse
import os
import resource
import signal
import sys
import time
from pathlib import Path

from integration.gpu import report, runner
from integration.gpu.steps import MACHINE, Command, Step, steps

BUDGET_SECONDS = 470
MACHINE_SECONDS = 60  # the first import of PyTorch from a cold disk


class Check:
    def __init__(self, out: Path, budget: float, scale: float) -> None:
        self._out, self._budget, self._scale = out, budget, scale
        self._log, self._start = out / "gpu.log", time.monotonic()
        self._card: str | None = None
        self._rows: list[report.Row] = []
        out.mkdir(parents=True, exist_ok=True)
        self._log.write_text("")

    def run(self, chosen: list[Step]) -> bool:
        """Return whether nothing failed and every target that could be tried was met."""
        try:
            if self._look_at_machine():
                for index, step in enumerate(chosen):
                    self._take(step, [later.share for later in chosen[index + 1 :]])
        finally:
            print(f"\n{self._save()}The table, its JSON and the log are in {self._out}")
        return not any(row.result in report.BAD for row in self._rows)

    def _look_at_machine(self) -> bool:
        outcome = self._run(MACHINE.name, MACHINE.command, min(MACHINE_SECONDS, self._budget))
        self._rows += report.measured(MACHINE, outcome)
        self._card = next((str(f) for f in outcome.figures if f.name == "card"), None)
        return bool(self._card) or not outcome.failure

    def _take(self, step: Step, later_shares: list[float]) -> None:
        limit = runner.time_limit(self._budget - self._elapsed(), step.share, later_shares)
        if self._card:
            self._rows += report.measured(step, self._run(step.name, step.command, limit))
        else:
            name = f"{step.name}, rehearsed {step.stage}"
            outcome = self._run(name, step.rehearsal, limit) if step.stage else None
            self._rows += report.rehearsed(step, outcome)
        self._save()

    def _run(self, name: str, command: Command, limit: float) -> runner.Outcome:
        line = f"[{self._elapsed():3.0f} s] {name}, for at most {limit:.0f} s"
        print(line, flush=True)
        with self._log.open("a") as log:
            log.write(f"\n{line}: python {' '.join(command.arguments)}\n")
        return runner.run(command, limit, self._log)

    def _elapsed(self) -> float:
        return time.monotonic() - self._start

    def _save(self) -> str:
        where = f"{self._card} at scale {self._scale:g}" if self._card else "No GPU"
        text = report.table(f"{where}, {self._elapsed():.0f} s", self._rows)
        facts = {"card": self._card, "scale": self._scale, "seconds": self._elapsed()}
        report.save(self._out, facts, text, self._rows)
        return text


def _parse() -> argparse.Namespace:
    names = [step.name for step in steps(1)]
    parser = argparse.ArgumentParser(prog="integration/run gpu", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=os.environ.get("OUT") or "build/gpu", metavar="FOLDER")
    add("--only", nargs="+", choices=names, default=names, metavar="STEP", help=", ".join(names))
    add("--budget", type=float, default=BUDGET_SECONDS, metavar="SECONDS", help="for the whole run")
    add("--scale", type=float, default=1, help="of the models; the targets are for 1, in 80 GB")
    given = parser.parse_args()
    if not (given.budget > 0 and given.scale > 0):
        parser.error("--budget and --scale must be positive")
    return given


def main() -> int:
    given = _parse()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # steps that hang are aborted
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    chosen = [step for step in steps(given.scale) if step.name in given.only]
    return not Check(given.out.resolve(), given.budget, given.scale).run(chosen)


if __name__ == "__main__":
    sys.exit(main())
