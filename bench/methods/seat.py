"""What a method is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TypedDict

from bench.devices import Device
from bench.values import Tensors
from bench.workloads import Boxes, Workload


class Details(TypedDict, total=False):
    """What a rank knows of an update, besides its time."""

    staging_bytes: int
    routes: dict[str, int]
    phases: dict[str, float]


Update = Callable[[], Details | None]


@dataclass(frozen=True)
class Venue:
    """Where the ranks meet."""

    folder: Path
    """In memory."""
    port: int
    key: str
    build: Path

    def endpoint(self, method: str) -> str:
        return f"ipc://{self.folder}/{method}"


@dataclass(frozen=True)
class Seat:
    device: Device
    workload: Workload
    venue: Venue
    rank: int
    boxes: Boxes
    pipes: list[Connection]
    """To each rank of the other side. A tensor sent through one travels as PyTorch's IPC handle."""
    tensors: Tensors

    def hand_over(self) -> None:
        """On a trainer, let the engine's ranks read, and wait until they all have."""
        self.device.synchronize()
        for pipe in self.pipes:
            pipe.send_bytes(b"")
        for pipe in self.pipes:
            pipe.recv_bytes()

    def take_over(self, read: Callable[[int], object]) -> None:
        """The engine's side of `hand_over`. `read` is given each trainer rank as it is ready."""
        waiting = {pipe: rank for rank, pipe in enumerate(self.pipes)}
        while waiting:
            for pipe in wait(waiting):
                pipe.recv_bytes()
                read(waiting.pop(pipe))
                self.device.synchronize()
                pipe.send_bytes(b"")
