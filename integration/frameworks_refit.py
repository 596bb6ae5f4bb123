"""Run each RL framework's own refit and offload sequence with librefit's adapter in it.

Two Gloo ranks train a small MoE model with FSDP2, under the framework's worker class. Ray is not
started, so its actors are objects in the same process, and vLLM is the tests' mock around real
receivers. After each step the engine must equal the trainer, and the trainer must be offloaded.
"""

import argparse
import importlib
import importlib.util
import logging
import os
import sys
import tempfile
import typing
import warnings
from pathlib import Path
from unittest.mock import Mock

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import typing_extensions
from layouts_packages import provide

RANKS = 2
PINS = [
    "verl==0.10.0",
    "skyrl==0.3.0",
    # What importing them needs.
    *Path(__file__).with_name("frameworks_pins.txt").read_text().split(),
]
MODULES = {"verl": "verl", "skyrl": "skyrl", "nemo-rl": "nemo_rl"}


def run(name: str) -> None:
    framework = importlib.import_module(f"frameworks_{MODULES[name]}").Framework
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(run_rank, (framework, Path(folder)), RANKS, start_method="fork")
    print(f"{name}: ok", flush=True)


def run_rank(rank: int, framework: type, folder: Path) -> None:
    from frameworks_rig import check

    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    check(framework, folder)
    dist.destroy_process_group()


def make_skyrl_importable() -> None:
    sys.modules["flash_attn.bert_padding"] = Mock()  # it needs CUDA, and only forward passes use it
    if sys.version_info < (3, 12):  # where pydantic refuses the standard library's
        typing.TypedDict = typing_extensions.TypedDict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODULES)}; by default, all")
    names = parser.parse_args().names or list(MODULES)
    if unknown := set(names) - set(MODULES):
        parser.error(f"there is no adapter for {unknown.pop()!r}")

    provide("frameworks", PINS)
    if "nemo-rl" in names and not importlib.util.find_spec("nemo_rl"):
        print("nemo-rl: skipped, since it is not installed and PyPI has no release of it")
        names.remove("nemo-rl")
    sys.path.append(str(Path(__file__).parent.parent / "tests/python"))
    make_skyrl_importable()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    logging.disable()  # the frameworks list what they lack, and one refit is meant to fail
    warnings.simplefilter("ignore")
    for name in names:
        run(name)


if __name__ == "__main__":
    main()
