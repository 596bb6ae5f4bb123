"""Ranks in threads or in processes, and tensors whose every element is known."""

import math
import multiprocessing
import os
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import librefit
import torch

MIB = 1 << 20
POISON = 0xA5
KEY = "0123456789abcdef" * 4
FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
OTHERS = [
    *(torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz),
    *(torch.float8_e8m0fnu, torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
]

spawner = multiprocessing.get_context("forkserver")
spawner.set_forkserver_preload(["helpers", "pytest"])


def values(name, shape, version=1, dtype=torch.bfloat16):
    """A whole tensor that depends on its name and the version."""
    generator = torch.Generator().manual_seed(zlib.crc32(f"{name}/{version}".encode()))
    if dtype.is_floating_point:
        return torch.randn(shape, generator=generator).to(dtype)
    return torch.randint(0, 2 if dtype == torch.bool else 100, shape, generator=generator).to(dtype)


def awkward_floats(dtype):
    """Random bits, every 16-bit value, and the values at and beside each rounding boundary."""
    every_half = torch.arange(1 << 16, dtype=torch.int32).to(torch.int16)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randint(256, (1 << 20,), dtype=torch.uint8, generator=generator)
    parts = [noise.view(dtype)]
    for half in (torch.float16, torch.bfloat16):
        grid = every_half.view(half).to(dtype)
        middles = grid[1:] / 2 + grid[:-1] / 2
        parts += [grid, middles, middles.nextafter(grid[1:]), middles.nextafter(grid[:-1])]
    return torch.cat(parts)


def cut(rng, box, depth=3):
    if not box or depth == 0 or rng.random() < 0.25:
        return [box]
    dim = rng.randrange(len(box))
    at = rng.randint(box[dim].start, box[dim].stop)
    halves = slice(box[dim].start, at), slice(at, box[dim].stop)
    return [part for h in halves for part in cut(rng, (*box[:dim], h, *box[dim + 1 :]), depth - 1)]


def poisoned(shape, dtype=torch.bfloat16):
    flat = torch.full((math.prod(shape) * dtype.itemsize,), POISON, dtype=torch.uint8)
    return flat.view(dtype).view(shape)


def bits(tensor):
    """The same memory as integers, which PyTorch copies and compares without interpreting."""
    integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.detach().view(integers[tensor.element_size()])


def exact(tensor, expected):
    return tensor.dtype == expected.dtype and torch.equal(bits(tensor), bits(expected))


def untouched(*tensors):
    return all(exact(tensor, poisoned(tensor.shape, tensor.dtype)) for tensor in tensors)


def model(shapes, version=1, dtype=torch.bfloat16):
    return {name: values(name, shape, version, dtype) for name, shape in shapes.items()}


def blank(shapes, dtype=torch.bfloat16):
    return {name: poisoned(shape, dtype) for name, shape in shapes.items()}


def holds(tensors, version):
    return all(exact(t, values(name, t.shape, version, t.dtype)) for name, t in tensors.items())


def step(tensors, version):
    for name, tensor in tensors.items():
        tensor.copy_(values(name, tensor.shape, version, tensor.dtype))


def together(*calls):
    """Run the calls at once, and return each one's result or exception."""
    with ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(call) for call in calls]
    return [future.exception() or future.result() for future in futures]


def attempt(*peers):
    """Run one update, and return each peer's report or exception."""
    return together(
        *(p.push if isinstance(p, librefit.Sender) else lambda p=p: p.pull(wait=30) for p in peers)
    )


def update(*peers):
    reports = attempt(*peers)
    for report in reports:
        assert isinstance(report, librefit.Report), reports
    return reports


def refused(*peers):
    """Check that every peer gets a MismatchError, and return the first one's text."""
    errors = attempt(*peers)
    assert all(isinstance(error, librefit.MismatchError) for error in errors), errors
    return str(errors[0])


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def mapped_regions(permissions="r--s"):
    """Count this process's mappings of regions: imported ones, or with "rw-s" its own."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return sum("memfd:librefit" in line and permissions in line for line in lines)


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


def tcp_endpoint():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"tcp://127.0.0.1:{free.getsockname()[1]}"


def _run_with(environment, function, *arguments):
    os.environ.clear()  # the fork server's is that of its first use
    os.environ.update(environment)
    function(*arguments)


class Rig:
    """Makes peers on one endpoint, and closes or kills them after the test."""

    def __init__(self, folder, stack):
        self.folder, self.stack = Path(folder), stack
        self.endpoint = f"ipc://{folder}/refit"

    def sender(self, source, route="bucket", **options):
        if route == "direct":
            librefit.share(source)
        options = {"timeout": 20, "bucket_bytes": MIB, **options}
        return self.stack.enter_context(librefit.Sender(source, self.endpoint, **options))

    def receiver(self, destination, **options):
        options = {"timeout": 20, **options}
        return self.stack.enter_context(librefit.Receiver(destination, self.endpoint, **options))

    def ranks(self, trainer, engine, route="bucket", **options):
        """Make a sender for each source in `trainer` and a receiver for each in `engine`."""
        senders = [
            self.sender(source, route, rank=rank, world_size=len(trainer), **options)
            for rank, source in enumerate(trainer)
        ]
        receivers = [
            self.receiver(destination, rank=rank, world_size=len(engine))
            for rank, destination in enumerate(engine)
        ]
        return senders + receivers

    def process(self, function, *arguments):
        """Run `function(endpoint, pipe, *arguments)`, and return its process and the other end."""
        ours, theirs = spawner.Pipe()
        process = spawner.Process(
            target=_run_with, args=(dict(os.environ), function, self.endpoint, theirs, *arguments)
        )
        process.start()
        theirs.close()
        self.stack.callback(ours.close)
        self.stack.callback(process.join)
        self.stack.callback(process.kill)
        return process, ours

    def settle(self):
        """Give new receivers time to join a sender that will not wait for them."""
        time.sleep(0.3)
