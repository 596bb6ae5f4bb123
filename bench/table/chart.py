"""The headline rows as a small SVG chart, in colours that show on light and dark pages."""

from collections.abc import Iterator

from bench.table.markdown import figure
from bench.table.results import Data
from bench.table.rows import HEADLINES

_INK, _OURS, _PEER = "#768390", "#2f81f7", "#8b949e"
_BARS = {
    "limit": ("copy limit", f'fill="none" stroke="{_PEER}"'),
    "direct": ("librefit, direct", f'fill="{_OURS}"'),
    "bucket": ("librefit, bucket", f'fill="{_OURS}"'),
    "mapped": ("mapped", f'fill="{_PEER}"'),
    "snapshot": ("snapshot", f'fill="{_PEER}"'),
    "gather": ("gather", f'fill="{_PEER}"'),
}
_LEFT, _TOP, _PANEL, _LONGEST, _PITCH, _THICKNESS = 112, 44, 226, 150, 22, 14


def svg(rows: list[Data]) -> str:
    shown = [row for row in rows if row["name"] in HEADLINES and row["methods"]]
    width, bottom = _LEFT + _PANEL * len(HEADLINES), _TOP + _PITCH * len(_BARS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 24}" '
        f'viewBox="0 0 {width} {bottom + 24}" '
        f'font-family="sans-serif" font-size="12" fill="{_INK}">',
        "<title>The speed of an update by each method</title>",
        *(
            _text(_LEFT - 10, _baseline(place), label, 'text-anchor="end"')
            for place, (label, _) in enumerate(_BARS.values())
        ),
        *(part for index, row in enumerate(shown) for part in _panel(row, _LEFT + _PANEL * index)),
        _text(_LEFT, bottom + 16, "Longer bars are faster. Labels give the time of one update."),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"


def _panel(row: Data, left: int) -> Iterator[str]:
    times = {
        name: m["ms"]["median"] for name, m in {**row["methods"], "limit": row["limit"]}.items()
    }
    size = f"{row['destination_bytes'] / 1e9:.2f} GB, {row['tensors']:,} tensors"
    yield _text(left, 14, row["name"], 'font-weight="bold"')
    yield _text(left, 31, f"{size}, {' to '.join(dict.fromkeys(row['types']))}", 'font-size="11"')
    for place, (name, (_, paint)) in enumerate(_BARS.items()):
        if name not in times:
            yield _text(left, _baseline(place), "not run")
            continue
        length = max(1, round(_LONGEST * min(times.values()) / times[name]))
        top = _TOP + _PITCH * place
        yield f'<rect x="{left}" y="{top}" width="{length}" height="{_THICKNESS}" rx="2" {paint}/>'
        yield _text(left + length + 6, _baseline(place), f"{figure(times[name])} ms")


def _baseline(place: int) -> int:
    return _TOP + _PITCH * place + _THICKNESS - 3


def _text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{words}</text>'
