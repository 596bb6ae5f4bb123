"""What torchrun starts on each host: a rank that does as the script's socket tells it."""

import contextlib
import os
import sys
from multiprocessing.connection import Client
from pathlib import Path

import librefit.sglang
import torch
import torch.distributed as dist
from hosts_model import BLOCKS, HIDDEN, WIDTH, answer, digest, make_model, split

TIMEOUT = 10


class Trainer:
    def __init__(self, endpoint: str) -> None:
        from torch.distributed.fsdp import fully_shard  # slow to import, and engines need none

        self.model = make_model()
        for module in (*self.model, self.model):
            fully_shard(module)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-2, foreach=False)
        self.sender = librefit.Sender(self.model, endpoint, receivers=2, timeout=TIMEOUT)
        torch.manual_seed(dist.get_rank())

    def idle(self) -> None:
        pass

    def step(self, engine_sizes: list[int]) -> dict[int, tuple[list[str], str]]:
        """Train. Return digests of each rank's weights and of the answer, by size of engine."""
        self.model(torch.randn(4, WIDTH)).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        whole = {name: shard.full_tensor() for name, shard in self.model.state_dict().items()}
        engines = {size: split(whole, size) for size in engine_sizes}
        return {
            size: ([digest(*part.values()) for part in parts], digest(answer(parts)))
            for size, parts in engines.items()
        }

    def share(self) -> None:
        librefit.share(self.model)

    def push(self, version: int) -> dict:
        try:
            report = self.sender.push(version)
        except librefit.RefitError as error:
            return {"error": f"{type(error).__name__}: {error}"}
        return {"error": "", "routes": dict(report.routes), "receivers": report.receivers}

    def refit(self, url: str, endpoint: str) -> dict[str, int]:
        with librefit.sglang.Refitter(self.model, url, endpoint) as refitter:
            return dict(refitter.refit().routes)


class Engine:
    """`up` is split by rows and `down` by columns, in bf16."""

    def __init__(self, endpoint: str, name: str) -> None:
        rank, size = dist.get_rank(), dist.get_world_size()
        self.weights, self.routes, self.pieces = {}, {}, []
        rows = HIDDEN // size
        for block in range(BLOCKS):
            self._hold(f"{block}.scale", (WIDTH,), (WIDTH,), (0,))
            self._hold(f"{block}.up.weight", (rows, WIDTH), (HIDDEN, WIDTH), (rank * rows, 0))
            self._hold(f"{block}.down.weight", (WIDTH, rows), (WIDTH, HIDDEN), (0, rank * rows))
        self.receiver = librefit.Receiver(
            self.pieces, endpoint, rank=rank, world_size=size, engine=name, timeout=TIMEOUT
        )

    def _hold(self, name: str, extent: tuple, shape: tuple, offset: tuple) -> None:
        self.weights[name] = torch.zeros(extent, dtype=torch.bfloat16)
        self.pieces.append(librefit.Piece(name, self.weights[name], shape=shape, offset=offset))

    def idle(self) -> None:
        try:
            if report := self.receiver.pull(wait=0):
                self.routes = dict(report.routes)
        except librefit.RefitError as error:
            print(f"{type(error).__name__}: {error}", flush=True)

    def status(self) -> dict:
        return {
            "state": self.receiver.state,
            "version": self.receiver.version,
            "weights": digest(*self.weights.values()),
            "routes": self.routes,
        }

    def answer(self) -> str:
        return digest(answer([self.weights], dist.all_reduce))


class Server:
    """The tests' mock of SGLang, around the real loader."""

    def __init__(self, address: str) -> None:
        sys.path.append(str(Path(__file__).parent.parent / "tests/python"))
        from mock_engines import MockSglang, Model, http_server, plain

        layers = (plain(name, tensor.shape) for name, tensor in make_model().named_parameters())
        self.model = Model(**{f"layer{index}": layer for index, layer in enumerate(layers)})
        self._stack = contextlib.ExitStack()
        self._url = self._stack.enter_context(http_server(MockSglang(self.model).answer, address))

    def idle(self) -> None:
        pass

    def url(self) -> str:
        return self._url

    def weights(self) -> str:
        return digest(*self.model.parameters())


def main(director: str, role: str, *arguments: str) -> None:
    dist.init_process_group("gloo")
    rank = {"trainer": Trainer, "engine": Engine, "server": Server}[role](*arguments)
    with Client(f"{director}.{os.environ['RANK']}") as line:
        while True:
            while not line.poll(0.01):
                rank.idle()
            method, arguments = line.recv()
            line.send(getattr(rank, method)(*arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
