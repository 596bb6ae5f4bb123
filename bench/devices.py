"""All that the benchmarks do differently on the host and on a GPU."""

import contextlib
import ctypes
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from bench.shelves import FileShelf, PageableShelf, PinnedShelf, Shelf

Work = Callable[[], object]

WARM_UPS = 3


class Graph(NamedTuple):
    replay: Work
    held_bytes: int | None
    """The memory that it keeps for its temporaries."""


def _kibibytes(file: str, *fields: str) -> int:
    """Return the sum of some fields of a file in /proc, in bytes."""
    lines = (line.split() for line in Path(file).read_text().splitlines())
    return 1024 * sum(int(words[1]) for words in lines if words and words[0][:-1] in fields)


class Host:
    name = "cpu"
    # glibc's `memmove` reaches its best rate only above a threshold, which may be 288 MiB.
    large_copy_bytes = 640 << 20

    def __init__(self) -> None:
        self._cores = len(os.sched_getaffinity(0))
        self._pool = ThreadPoolExecutor(self._cores)
        # A tensor's handle is then plain bytes, as on a GPU, rather than a descriptor.
        torch.multiprocessing.set_sharing_strategy("file_system")

    def take_place(self, rank: int, ranks: int) -> None:
        """Take this rank's share of the machine. The two sides mostly work in turn."""
        torch.set_num_threads(max(1, self._cores // ranks))

    def backend(self, ranks: int) -> str:
        """For torch.distributed."""
        return "gloo"

    def synchronize(self) -> None:
        """Host work is over when its call returns."""

    def release_cache(self) -> None:
        """PyTorch caches no host memory."""

    def free_bytes(self) -> int:
        return _kibibytes("/proc/meminfo", "MemAvailable")

    def used_bytes(self) -> int:
        return _kibibytes("/proc/self/status", "VmRSS")

    def spilled_bytes(self, folder: str) -> int:
        """The size, by the system's count, of the place that offloaded bytes go to."""
        blocks = {}
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if link.readlink().is_relative_to(Path(folder).resolve()):
                    blocks[link.stat().st_ino] = link.stat().st_blocks
        return 512 * sum(blocks.values())

    def copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        """The quickest plain copy: a `memmove` on each core, which beats `copy_`."""
        pairs = zip(target.chunk(self._cores), source.chunk(self._cores), strict=True)
        moves = [(to.data_ptr(), origin.data_ptr(), to.nbytes) for to, origin in pairs]
        list(self._pool.map(lambda move: ctypes.memmove(*move), moves))

    def shelf(self, folder: str, pinned: bool) -> Shelf:
        return FileShelf(folder)

    def capture(self, work: Work) -> Graph:
        """Run `work` WARM_UPS times, and return what repeats it. The host has no graphs."""
        for _ in range(WARM_UPS):
            work()
        return Graph(work, None)


class Cuda:
    """The current GPU. The methods are as `Host`'s."""

    name = "cuda"
    large_copy_bytes = 1 << 30

    def take_place(self, rank: int, ranks: int) -> None:
        torch.cuda.set_device(rank % torch.cuda.device_count())

    def backend(self, ranks: int) -> str:
        return "nccl" if ranks <= torch.cuda.device_count() else "gloo"

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def release_cache(self) -> None:
        torch.cuda.empty_cache()

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info()[0]

    def used_bytes(self) -> int:
        free, total = torch.cuda.mem_get_info()
        return total - free

    def spilled_bytes(self, folder: str) -> int:
        return _kibibytes("/proc/self/status", "VmRSS")

    def copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        target.copy_(source)

    def shelf(self, folder: str, pinned: bool) -> Shelf:
        return PinnedShelf() if pinned else PageableShelf()

    def capture(self, work: Work) -> Graph:
        # Libraries set themselves up on a stream's first use, which a capture would forbid.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(WARM_UPS):
                work()
        with torch.cuda.graph(graph, stream=stream):
            before = torch.cuda.memory_reserved()
            work()
        return Graph(graph.replay, torch.cuda.memory_reserved() - before)


Device = Host | Cuda
DEVICES: dict[str, type[Device]] = {kind.name: kind for kind in (Host, Cuda)}


def span(device: Device, work: Work) -> tuple[float, float]:
    """Return when `work` began and when the device finished it, on a clock that processes share."""
    device.synchronize()
    start = time.monotonic()
    work()
    device.synchronize()
    return start, time.monotonic()


def seconds(device: Device, work: Work) -> float:
    start, end = span(device, work)
    return end - start
