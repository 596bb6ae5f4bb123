"""What the check runs, in order."""

from dataclasses import dataclass, field
from pathlib import Path

from bench.figures import YES, Target
from bench.targets import TARGETS

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "release"
DOUBLE = RELEASE / "tests/double"
REHEARSAL_SCALE = 0.0005

_CPU, _DOUBLE = "on the CPU", "against the double"


@dataclass(frozen=True)
class Command:
    """Python's arguments, and additions to its environment."""

    arguments: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    name: str
    title: str
    share: float
    """Its weight when the time budget is divided."""
    command: Command
    targets: dict[str, Target]
    rehearsal: Command
    """Runs the step's own logic where there is no GPU."""
    stage: str | None
    """Where the rehearsal runs, or None if it cannot."""


def _probe(name: str, title: str, share: float, questions: list[str], stage: str | None) -> Step:
    """Each of `questions` must be answered with yes. The probe may record more."""
    call = ("-m", "integration.gpu.probes", name)
    rehearsal = Command((*call, "cpu"), {"REFIT_DOUBLE": str(DOUBLE)})
    targets = dict.fromkeys(questions, YES)
    return Step(name, title, share, Command((*call, "cuda")), targets, rehearsal, stage)


def _benchmark(name: str, title: str, share: float, scale: float, stage: str | None = _CPU) -> Step:
    call = ("-m", "bench", name)
    command = Command((*call, "--device=cuda", f"--scale={scale}"))
    rehearsal = Command((*call, "--device=cpu", f"--scale={REHEARSAL_SCALE}", "--rounds=1"))
    return Step(name, title, share, command, TARGETS["cuda"].get(name, {}), rehearsal, stage)


def _conformance(share: float) -> Step:
    call = ("-m", "pytest", "-v", "-rs", "-pno:cacheprovider", "-pintegration.gpu.tally")
    call += ("-ppytest_timeout", "--timeout=45", "tests/conformance")
    common = {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # a machine's own plugins can be slow to load
        "REFIT_COMMAND": str(ROOT / "integration/gpu/refit"),
        "REFIT_DOUBLE": str(DOUBLE),
    }
    command, rehearsal = (Command(call, {**common, "REFIT_BACKEND": b}) for b in ("gpu", "double"))
    targets = {"tests passed": Target(">=", 1), "tests not passed": Target("<=", 0)}
    title = "the suite, with two NCCL ranks"
    return Step("conformance", title, share, command, targets, rehearsal, _DOUBLE)


MACHINE = _probe("machine", "what it runs on", 30, ["libraries are the bundle's"], None)


def steps(scale: float) -> list[Step]:
    """The suite is last because it makes use of whatever time is left."""
    return [
        _probe("graph", "a graph, then a refit", 10, ["after bucket", "after direct"], _CPU),
        _probe("demo", "the C examples", 10, ["they refit GPU memory"], _DOUBLE),
        _probe("casts", "host and device casts", 10, ["device equals host"], _CPU),
        _probe("killed", "imports of a killed exporter", 10, ["VMM import is intact"], _DOUBLE),
        _probe("segments", "exporting expandable segments", 10, [], _DOUBLE),
        _probe("attached", "freeing with an importer", 8, ["freed once it lets go"], _DOUBLE),
        _probe("remapped", "graph replay after a remap", 8, ["reads the new pages"], None),
        _probe("nccl", "two ranks on one card", 20, ["they exchange data", "abort ends"], _DOUBLE),
        _benchmark("llama-bf16", "Llama-3-8B", 30, scale),
        _benchmark("llama-fp32", "Llama-3-8B from fp32", 30, scale),
        _benchmark("experts", "24 layers of Qwen3-30B-A3B", 55, scale),
        _benchmark("remap", "Llama-3-8B after an offload", 25, scale),
        _benchmark("offload", "Qwen2.5-0.5B with AdamW", 35, scale),
        _benchmark("cycle", "offload, refit and restore", 45, scale),
        _benchmark("replay", "graph replay after restore", 15, scale),
        _benchmark("activations", "offloaded inside a graph", 15, scale, None),
        _probe("sanitizer", "memcheck over small refits", 30, ["clean"], _CPU),
        _conformance(150),
    ]
