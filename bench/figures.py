"""Figures, their targets, and how they are written down. It does not need PyTorch."""

import json
import operator
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

FILE_VARIABLE = "REFIT_FIGURES"
FAILED = "failed"  # ends the name of a figure that holds an error's text

Value = float | bool | str
_RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge, "==": operator.eq}


@dataclass(frozen=True)
class Figure:
    name: str
    value: Value
    unit: str = ""

    @property
    def is_failure(self) -> bool:
        return self.name.endswith(FAILED)

    def __str__(self) -> str:
        return f"{_spell(self.value)} {self.unit}".strip()


@dataclass(frozen=True)
class Target:
    relation: str
    bound: float | bool

    def __str__(self) -> str:
        return _spell(self.bound) if self.relation == "==" else f"{self.relation} {self.bound:g}"

    def met_by(self, value: Value) -> bool:
        """Words say why there is no number, so they meet no target."""
        return not isinstance(value, str) and _RELATIONS[self.relation](value, self.bound)


YES = Target("==", True)

recorded: list[Figure] = []


def _spell(value: Value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def record(name: str, value: Value, unit: str = "", quiet: bool = False) -> None:
    """Print a figure and append it to the file that REFIT_FIGURES names, so it survives a hang."""
    figure = Figure(name, value, unit)
    recorded.append(figure)
    if not quiet:
        print(f"{name}: {figure}", flush=True)
    if path := os.environ.get(FILE_VARIABLE):
        with open(path, "a") as file:
            file.write(json.dumps(asdict(figure)) + "\n")


def record_ratio(name: str, ratio: float | None) -> None:
    if ratio is None:
        record(name, "unknown")
    else:
        record(name, ratio, "x")


def read(path: Path) -> list[Figure]:
    """Return the figures in a file, with the last value of any that was recorded again."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    figures = (Figure(**json.loads(line)) for line in lines)
    return list({figure.name: figure for figure in figures}.values())


def verdict(value: Value, target: Target | None) -> str:
    return "" if target is None else "met" if target.met_by(value) else "MISSED"


def table(rows: Iterable[Sequence[str]]) -> str:
    """Align the columns. A row's last cell may run on, and does not widen its column."""
    rows = [list(row) for row in rows]
    widths: dict[int, int] = {}
    for row in rows:
        while row and not row[-1]:
            row.pop()
        for column, cell in enumerate(row[:-1]):
            widths[column] = max(widths.get(column, 0), len(cell))
    lines = ("  ".join(cell.ljust(widths.get(i, 0)) for i, cell in enumerate(row)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)
