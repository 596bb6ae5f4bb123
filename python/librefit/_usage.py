"""The memory report."""

import json
from dataclasses import dataclass
from typing import Any

import torch

from librefit import _native


@dataclass(frozen=True, slots=True)
class DeviceUsage:
    """One device's memory, in bytes. None means unknown."""

    device: str
    name: str
    uuid: str
    used: int | None
    """By all processes. On the host, within the tightest cgroup limit, less the file cache."""
    total: int | None
    this_process: int | None
    other_processes: int | None
    resident: int
    """This process's regions."""
    offloaded: int
    staging: int
    pinned: int
    """Host memory that holds offloaded GPU state and activations."""
    allocated: int | None
    """PyTorch's own figure, which leaves out regions."""
    reserved: int | None
    processes: list[dict[str, int | None]] | None
    """The `pid` and `bytes` of each process on a GPU."""


class MemoryReport:
    """Prints as a table. Index it by device, as in `report["cuda:0"].used`."""

    def __init__(self, table: str, text: str) -> None:
        self._table, self._json = table, text
        self.devices = [DeviceUsage(**device) for device in self.to_dict()["devices"]]

    def __getitem__(self, device: str | torch.device) -> DeviceUsage:
        return {usage.device: usage for usage in self.devices}[str(device)]

    def __repr__(self) -> str:
        return self._table

    def to_json(self) -> str:
        return self._json

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(self._json))


def memory_report() -> MemoryReport:
    """Return who is using the host's memory and each GPU's. It makes no CUDA context."""
    return MemoryReport(*_native.memory_report(_pytorch_usage))


def _pytorch_usage(gpu: int) -> tuple[int, int] | None:
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return 0, 0
    try:
        return torch.cuda.memory_allocated(gpu), torch.cuda.memory_reserved(gpu)
    except RuntimeError:  # a pluggable allocator keeps no statistics
        return None
