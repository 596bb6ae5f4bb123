"""Time librefit beside other methods, and check every bit that they move."""

import argparse
import sys
from functools import partial
from pathlib import Path

from bench import cycle, figures, graphs, offload, refit
from bench.devices import DEVICES
from bench.options import ROOT, Options
from bench.table import command
from bench.targets import TARGETS
from bench.workloads import WORKLOADS

ROUNDS = 5
BENCHMARKS = {
    **{name: partial(refit.compare, name=name) for name in WORKLOADS},
    "remap": refit.remap,
    "offload": offload.compare,
    "cycle": cycle.compare,
    "replay": graphs.replay_after_restore,
    "activations": graphs.offload_activations,
}


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    add = common.add_argument
    add("--device", choices=DEVICES, default="cpu")
    add("--scale", type=float, default=1, help="of the models' bytes (default 1)")
    add("--rounds", type=int, help=f"to time, at most (default {ROUNDS}, or a row's own)")
    add("--folder", default="/var/tmp", help="on a disk, for scratch files")
    add("--build", type=Path, default=ROOT / "build/release", help="holds the C programs")
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    choices = parser.add_subparsers(dest="benchmark", required=True)
    command.add_arguments(
        choices.add_parser("table", parents=[common], description=command.__doc__)
    )
    for name in BENCHMARKS:
        choices.add_parser(name, parents=[common])
    return parser


def _run_alone(benchmark: str, options: Options) -> int:
    print(f"{benchmark} on {options.device}, at scale {options.scale:g}", flush=True)
    BENCHMARKS[benchmark](options)
    targets = TARGETS[options.device].get(benchmark, {})
    for figure in figures.recorded:
        if target := targets.get(figure.name):
            print(f"target {figure.name} {target}: {figures.verdict(figure.value, target)}")
    return any(figure.is_failure for figure in figures.recorded)


def main() -> int:
    parser = _parser()
    given = parser.parse_args()
    rounds = ROUNDS if given.rounds is None else given.rounds
    if not (given.scale > 0 and rounds > 0):
        parser.error("--scale and --rounds must be positive")
    if (given.benchmark, given.device) == ("activations", "cpu"):
        parser.error("activations can be offloaded only from a GPU")
    options = Options(given.device, given.scale, rounds, given.folder, given.build.resolve())
    if given.benchmark == "table":
        return command.run(given, options)
    return _run_alone(given.benchmark, options)


if __name__ == "__main__":
    sys.exit(main())
