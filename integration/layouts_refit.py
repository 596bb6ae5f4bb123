"""Build each trainer layout with its real library on four Gloo ranks, and refit two engines.

The engines must equal the library's own full state bit for bit: first by bucket, and again after
new values and `share`. With Megatron-Core an engine must also give the trainer's logits.
"""

import argparse
import logging
import os
import tempfile
import warnings
from pathlib import Path

from layouts_packages import provide

PINS = ["peft==0.22.0", "accelerate==1.16.0", "psutil==7.2.2", "megatron-core==0.16.1"]
QUICK = [
    "fsdp2-tp",
    "pipeline",
    "experts-tp-fsdp2",
    "lora-fsdp2",
    "megatron-vpp",
    "megatron-ep-etp",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="by default, all")
    parser.add_argument("--quick", action="store_true", help=f"only {', '.join(QUICK)}")
    arguments = parser.parse_args()

    provide("layouts", PINS)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    warnings.simplefilter("ignore")  # they tell of GPU packages that are absent
    logging.disable(logging.WARNING)
    from layouts_run import CASES, run

    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}; use {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as folder:
        run(arguments.cases or (QUICK if arguments.quick else list(CASES)), Path(folder))


if __name__ == "__main__":
    main()
