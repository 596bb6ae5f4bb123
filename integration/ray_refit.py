"""Run examples/ray_actors.py on a Ray of its own, and compare its engines with its trainer."""

import argparse
import os
import runpy
import secrets
import tempfile
from pathlib import Path

import torch
from layouts_packages import provide

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/ray_actors.py"
PINS = [
    "ray==2.61.0",
    # What it needs, beyond requirements-dev.txt.
    *("attrs==26.2.0", "jsonschema==4.26.0", "jsonschema-specifications==2025.9.1"),
    *("protobuf==7.37.1", "referencing==0.37.0", "rpds-py==2026.9.1"),
]
VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray saves one in the home folder
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # so that Ray listens on the loopback alone
    "RAY_USAGE_STATS_ENABLED": "0",
}


def check(ray, steps: int, trainers: list, engines: list) -> None:
    def ask(actors: list, question) -> list:
        return ray.get([actor.__ray_call__.remote(question) for actor in actors])

    def whole(trainer) -> dict:
        return {name: shard.full_tensor() for name, shard in trainer.model.state_dict().items()}

    trained = ask(trainers, whole)[0]
    for version, held in ask(engines, lambda e: (e.receiver.version, e.model.state_dict())):
        assert version == steps and held.keys() == trained.keys()
        for name, tensor in trained.items():
            assert torch.equal(held[name].view(torch.int16), tensor.bfloat16().view(torch.int16))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ.update(VARIABLES, PYTHONPATH=str(provide("ray", PINS)))
    import ray

    with tempfile.TemporaryDirectory() as folder:
        small = {"num_cpus": 4, "object_store_memory": 100 << 20}
        with ray.init("local", include_dashboard=False, _temp_dir=folder, **small):
            example = runpy.run_path(str(EXAMPLE))
            check(ray, example["STEPS"], *example["main"]())
    print("every engine equals the trainer, bit for bit")


if __name__ == "__main__":
    main()
