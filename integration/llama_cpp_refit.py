"""Refit a stock llama-server through the preloaded shim, and compare it with fresh servers."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import llama_cpp_refusals
import llama_cpp_serving
import torch
from llama_cpp_models import PRETRAINED
from llama_cpp_server import install
from llama_cpp_timing import print_times
from llama_cpp_training import killed_trainer_is_replaced, refit_twice

Case = Callable[[Path], None]

FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
FAMILIES = ["llama", "mixtral", "qwen2", "qwen3", "qwen2_moe", "qwen3_moe"]
QUICK = ["llama_bf16", "killed_trainer_is_replaced", "conversation_goes_on"]


def all_cases() -> dict[str, Case]:
    cases: dict[str, Case] = {
        f"{family}_{name}": partial(refit_twice, model=family, dtype=dtype)
        for family in FAMILIES
        for name, dtype in FLOATS.items()
    }
    cases["default_slots"] = partial(
        refit_twice, model="llama", dtype=torch.float32, one_slot=False
    )
    cases["pretrained"] = partial(refit_twice, model=PRETRAINED, dtype=torch.bfloat16)
    named = [killed_trainer_is_replaced, *llama_cpp_serving.CASES, *llama_cpp_refusals.CASES]
    return cases | {case.__name__: case for case in named}


def run(case: Case) -> None:
    with tempfile.TemporaryDirectory() as folder:
        case(Path(folder))


def main() -> None:
    cases = all_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--quick", action="store_true", help="run only the smallest cases")
    choice.add_argument("--time", action="store_true", help="time a refit, and a save and reload")
    choice.add_argument("--only", nargs="+", choices=cases, metavar="CASE", help="of %(choices)s")
    arguments = parser.parse_args()

    install()
    if arguments.time:
        run(print_times)
        return
    torch.set_num_threads(1)
    for name in QUICK if arguments.quick else arguments.only or cases:
        print(f"{name}: ", end="", flush=True)
        run(cases[name])
        print("ok")


if __name__ == "__main__":
    main()
