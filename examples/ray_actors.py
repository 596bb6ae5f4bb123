"""Two trainer actors refit two engine actors after each step.    usage: python ray_actors.py"""

import secrets
import socket

import librefit
import ray
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

TRAINERS, ENGINES, STEPS, WIDTH = 2, 2, 3, 256


def make_model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, WIDTH))


@ray.remote
class Trainer:
    def free_address(self) -> str:
        with socket.create_server(("", 0)) as free:
            return f"tcp://{ray.util.get_node_ip_address()}:{free.getsockname()[1]}"

    def start(self, rank: int, rendezvous: str, endpoint: str, key: str) -> None:
        dist.init_process_group("gloo", rendezvous, rank=rank, world_size=TRAINERS)
        self.model = fully_shard(make_model(), mesh=init_device_mesh("cpu", (TRAINERS,)))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01)
        self.sender = librefit.Sender(self.model, endpoint, receivers=ENGINES, key=key)

    def step(self) -> None:
        self.model(torch.randn(8, WIDTH)).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def push(self) -> librefit.Report:
        return self.sender.push()


@ray.remote
class Engine:
    def __init__(self, name: str, endpoint: str, key: str) -> None:
        self.model = make_model().bfloat16()
        self.receiver = librefit.Receiver(self.model, endpoint, engine=name, key=key)

    def pull(self) -> librefit.Report:
        return self.receiver.pull()


def main() -> tuple[list, list]:
    trainers = [Trainer.remote() for _ in range(TRAINERS)]
    # The endpoint is on rank 0's host, wherever Ray has put it.
    rendezvous, endpoint = ray.get([trainers[0].free_address.remote() for _ in range(2)])
    key = secrets.token_hex(32)  # as `refit keygen` makes one
    engines = [Engine.remote(f"replica {index}", endpoint, key) for index in range(ENGINES)]
    ray.get([each.start.remote(i, rendezvous, endpoint, key) for i, each in enumerate(trainers)])

    for _ in range(STEPS):
        ray.get([trainer.step.remote() for trainer in trainers])
        pushes = [trainer.push.remote() for trainer in trainers]
        report, *_ = ray.get(pushes + [engine.pull.remote() for engine in engines])
        print(f"version {report.version} reached {report.receivers} engines: {report.routes}")
    return trainers, engines


if __name__ == "__main__":
    main()
