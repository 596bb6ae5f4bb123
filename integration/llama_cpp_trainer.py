"""A two-rank FSDP2 trainer that does as it is told."""

import ctypes
import mmap
import multiprocessing
import os
import resource
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import librefit
import torch
import torch.distributed as dist
from llama_cpp_gguf import write_gguf
from llama_cpp_models import load
from llama_cpp_server import PATIENCE
from torch.distributed.fsdp import fully_shard

RANKS = 2

_processes = multiprocessing.get_context("forkserver")
# The slow imports are done once, for every rank of every trainer.
_processes.set_forkserver_preload(["torch.distributed.fsdp", "transformers.modeling_utils"])


class Rank:
    def __init__(self, checkpoint: Path, endpoint: str, bucket_bytes: int | None) -> None:
        self._checkpoint = checkpoint
        self._model = load(checkpoint).train()
        for layer in self._model.model.layers:
            fully_shard(layer)
        fully_shard(self._model)
        self._optimizer = torch.optim.AdamW(self._model.parameters())
        self._sender = librefit.Sender(self._model, endpoint, bucket_bytes=bucket_bytes)

    def step(self, learning_rate: float) -> None:
        lesson = torch.randint(self._model.config.vocab_size, (1, 32))
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.zero_grad()
        self._model(lesson, labels=lesson).loss.backward()
        self._optimizer.step()

    @torch.no_grad()
    def next_logprobs(self, prompt: list[int]) -> list[float]:
        logits = self._model(torch.tensor([prompt])).logits
        self._model.reshard()
        return logits[0, -1].log_softmax(0).tolist()

    def export(self, dtype: torch.dtype, path: Path) -> Path:
        """Write a GGUF the ordinary way, with no help from librefit."""
        whole = {name: shard.full_tensor() for name, shard in self._model.state_dict().items()}
        return write_gguf(self._checkpoint, whole, dtype, path) if dist.get_rank() == 0 else path

    def share(self) -> None:
        librefit.share(self._model)

    def push(self) -> librefit.Report:
        return self._sender.push()

    def die_in_next_push(self) -> None:
        """Make a page of a middle layer unreadable: the push gets that far, and is killed."""
        shard = self._model.model.layers[1].mlp.up_proj.weight.to_local()
        assert shard.nbytes >= 2 * mmap.PAGESIZE
        page = -(-shard.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, 0) == 0


def _obey(rank: int, store: str, orders: Connection, *arguments: Any) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    state = Rank(*arguments)
    while True:
        method, parameters = orders.recv()
        try:
            orders.send(getattr(state, method)(*parameters))
        except librefit.RefitError as error:
            orders.send(error)


class TrainerDied(Exception):
    pass


class Trainer:
    """Has the methods of `Rank`. Each runs on both ranks, and gives rank 0's result."""

    def __init__(self, checkpoint: Path, endpoint: str, bucket_bytes: int | None = None) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._ranks = []
        for rank in range(RANKS):
            ours, theirs = _processes.Pipe()
            place = (rank, f"{self._folder.name}/store", theirs)
            arguments = (*place, checkpoint, endpoint, bucket_bytes)
            process = _processes.Process(target=_obey, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self._ranks.append((process, ours))

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *_: object) -> None:
        for process, _orders in self._ranks:
            process.kill()
            process.join()
        self._folder.cleanup()

    def __getattr__(self, method: str) -> Any:
        return lambda *parameters: self._run(method, parameters)

    def _run(self, method: str, parameters: tuple) -> Any:
        for _, orders in self._ranks:
            orders.send((method, parameters))
        results = [_result(orders) for _, orders in self._ranks]
        for result in results:
            if isinstance(result, TrainerDied):
                raise result
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0]


def _result(orders: Connection) -> Any:
    assert orders.poll(PATIENCE), "a trainer rank is stuck"
    try:
        return orders.recv()
    except EOFError:
        return TrainerDied()
