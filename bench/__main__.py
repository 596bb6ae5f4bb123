"""Time librefit beside other methods, and check every bit that they move."""

import argparse
import sys
from functools import partial

from bench import cycle, figures, graphs, offload, refit
from bench.devices import DEVICES
from bench.models import WORKLOADS
from bench.options import Options
from bench.targets import TARGETS

BENCHMARKS = {
    **{name: partial(refit.compare, name=name) for name in WORKLOADS},
    "remap": refit.remap,
    "offload": offload.compare,
    "cycle": cycle.compare,
    "replay": graphs.replay_after_restore,
    "activations": graphs.offload_activations,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--device", choices=DEVICES, required=True)
    parser.add_argument("--scale", type=float, default=1, help="of the models' bytes (default 1)")
    parser.add_argument("--rounds", type=int, default=5, help="to time, at most (default 5)")
    parser.add_argument("--folder", default="/var/tmp", help="on a disk, for scratch files")
    given = parser.parse_args()
    if not (given.scale > 0 and given.rounds > 0):
        parser.error("--scale and --rounds must be positive")
    if (given.benchmark, given.device) == ("activations", "cpu"):
        parser.error("activations can be offloaded only from a GPU")

    print(f"{given.benchmark} on {given.device}, at scale {given.scale:g}", flush=True)
    BENCHMARKS[given.benchmark](Options(given.device, given.scale, given.rounds, given.folder))
    targets = TARGETS[given.device].get(given.benchmark, {})
    for figure in figures.recorded:
        if target := targets.get(figure.name):
            print(f"target {figure.name} {target}: {figures.verdict(figure.value, target)}")
    return any(figure.is_failure for figure in figures.recorded)


if __name__ == "__main__":
    sys.exit(main())
