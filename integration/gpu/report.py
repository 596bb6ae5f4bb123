"""Turning the steps' outcomes into rows, and the rows into a table and JSON."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import figures
from bench.figures import YES, Figure
from integration.gpu.runner import Outcome
from integration.gpu.steps import Step

NO_GPU = "not run: no GPU"
BAD = ("MISSED", "FAILED", "NOT MEASURED")
LONGEST_TEXT = 160


@dataclass(frozen=True)
class Row:
    step: str
    name: str
    value: figures.Value | None = None
    unit: str = ""
    target: str = ""
    result: str = ""
    detail: str = ""

    def cells(self) -> list[str]:
        figure = "" if self.value is None else str(Figure(self.name, self.value, self.unit))
        result = f"{self.result}: {self.detail}" if self.detail else self.result
        return [self.step, self.name, figure[:LONGEST_TEXT], self.target, result[:LONGEST_TEXT]]


def measured(step: Step, outcome: Outcome) -> list[Row]:
    """The rows of a step that ran where it is meant to."""
    rows = [_ending(step, step.title, outcome.seconds, outcome.failure)]
    rows += [_judged(step, figure) for figure in outcome.figures]
    return rows + _unmeasured(step, _missing(step, outcome), "NOT MEASURED")


def rehearsed(step: Step, outcome: Outcome | None) -> list[Row]:
    """The rows of a step without a GPU. None of a rehearsal's timings is among them."""
    rows = [Row(step.name, step.title, result=NO_GPU), *_unmeasured(step, [*step.targets], NO_GPU)]
    if outcome is None:
        return rows
    counts = (f"{f} {f.name}" for f in outcome.figures if type(f.value) is int and f.value)
    name = f"rehearsal {step.stage}"
    failure = outcome.failure or _rehearsal_failure(step, outcome)
    rows.append(_ending(step, name, outcome.seconds, failure, ", ".join(counts)))
    return rows + [_judged(step, figure) for figure in outcome.figures if figure.is_failure]


def _rehearsal_failure(step: Step, outcome: Outcome) -> str:
    """A rehearsal cannot meet a speed, but it must give every figure, and yes where that is due."""
    answers = [figure for figure in outcome.figures if step.targets.get(figure.name) == YES]
    wrong = [figure.name for figure in answers if not YES.met_by(figure.value)]
    return ", ".join(f"'{name}' is wrong or missing" for name in wrong + _missing(step, outcome))


def _ending(step: Step, name: str, seconds: float, failure: str, remark: str = "") -> Row:
    result = "FAILED" if failure else "ran"
    return Row(
        step.name, name, result=result, detail=failure or f"{seconds:.0f} s {remark}".strip()
    )


def _judged(step: Step, figure: Figure) -> Row:
    if figure.is_failure:
        return Row(step.name, "error", result="FAILED", detail=f"{figure.name}: {figure}")
    target = step.targets.get(figure.name)
    verdict = figures.verdict(figure.value, target)
    return Row(step.name, figure.name, figure.value, figure.unit, str(target or ""), verdict)


def _missing(step: Step, outcome: Outcome) -> list[str]:
    found = {figure.name for figure in outcome.figures}
    return [name for name in step.targets if name not in found]


def _unmeasured(step: Step, names: list[str], result: str) -> list[Row]:
    return [Row(step.name, name, target=str(step.targets[name]), result=result) for name in names]


def table(heading: str, rows: list[Row]) -> str:
    lines, step = [["Step", "What", "Figure", "Target", "Result"]], ""
    for row in rows:
        lines.append([row.step if row.step != step else "", *row.cells()[1:]])
        step = row.step
    counts = Counter(row.result for row in rows if row.result)
    totals = ", ".join(f"{count} {result}" for result, count in counts.items())
    return f"{figures.table(lines)}\n\n{heading}: {totals}\n"


def save(folder: Path, facts: dict[str, object], text: str, rows: list[Row]) -> None:
    (folder / "gpu.txt").write_text(text)
    (folder / "gpu.json").write_text(json.dumps({**facts, "rows": [*map(asdict, rows)]}, indent=1))
