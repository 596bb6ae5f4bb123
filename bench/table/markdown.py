"""The results as Markdown."""

from collections.abc import Iterator

from bench.table.results import Data, ours

HEADER = """\
| Row | MB | Tensors | Method | ms | Over the limit | Fastest peer | Times as fast | Targets |
|---|--:|--:|---|--:|--:|---|--:|---|"""


def figure(value: float) -> str:
    """Three digits, or as many as a whole number takes."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def page(results: Data) -> str:
    table = "\n".join([HEADER, *(line for row in results["rows"] for line in lines(row))])
    return f"{_setting(results)}\n\n{table}\n\n{remarks(results)}\n"


def remarks(results: Data) -> str:
    """Return what follows the table: the rows' notes, and the worst rows."""
    notes = "\n".join(note for row in results["rows"] for note in _notes(row))
    worst = "\n".join(
        f"{place}. `{each['row']}` by `{each['method']}`: {each['over_limit']:.2f} times its limit"
        for place, each in enumerate(results["worst"], 1)
    )
    return "\n\n".join(filter(None, [notes, worst and "The worst rows above 100 MB:", worst]))


def lines(row: Data) -> Iterator[str]:
    """Give a line for each of our methods, or one that says why there is none."""
    about = [row["name"], figure(row["destination_bytes"] / 1e6), f"{row['tensors']:,}"]
    cells = [_cells(name, method) for name, method in ours(row).items()]
    for rest in cells or [[*[""] * 5, row["status"].splitlines()[0]]]:
        yield f"| {' | '.join(about + rest)} |"
        about = [""] * len(about)


def _cells(name: str, method: Data) -> list[str]:
    peer = method["fastest_peer"]
    return [
        name,
        figure(method["ms"]["median"]),
        f"{method['over_limit']:.2f}",
        *([peer, f"{method['speedup']:.2f}"] if peer else ["", ""]),
        ", ".join(map(_target, method["targets"])),
    ]


def _target(target: Data) -> str:
    text = f"{target['name']} {target['target']}".replace("<=", "≤").replace(">=", "≥")
    return text if target["met"] else f"**missed {text}**"


def _setting(results: Data) -> str:
    hardware, versions = results["hardware"], results["versions"]
    parts = [f"{hardware['cores']} cores of {hardware['cpu']}", *hardware["gpus"]]
    parts += [f"librefit {versions['librefit']}", f"PyTorch {versions['torch']}"]
    scaled = (
        "" if results["full_size"] else " The rows are scaled down, so the targets do not apply."
    )
    return f"`{results['command']}` on {', '.join(parts)}.{scaled}"


def _notes(row: Data) -> Iterator[str]:
    if row["note"]:
        yield f"- `{row['name']}`: {row['note']}"
    for name, method in row["methods"].items():
        if idle := method.get("idle_cpu_ms"):
            yield (
                f"- `{row['name']}`, `{name}`: in a second, an idle sender uses "
                f"{idle['sender']:.2f} ms of CPU time "
                f"and a waiting receiver {idle['receiver']:.2f} ms."
            )
