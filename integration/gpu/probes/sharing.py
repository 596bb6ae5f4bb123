"""What the driver does with memory that is shared between processes, or mapped anew."""

import contextlib
import os
import time
from collections.abc import Iterator
from multiprocessing import reduction
from multiprocessing.connection import Connection

import torch

from bench.devices import Cuda
from bench.figures import record
from bench.processes import Remote, RemoteError, context
from integration.gpu.probes.driver import Driver

SIZE = 100 << 20  # five of PyTorch's expandable chunks
OLD, NEW = 0x5A, 0xC3
SETTLING_SECONDS = 0.5  # the driver may free memory in the background


class Exporter:
    def __init__(self, device: str, pipe: Connection) -> None:
        self._driver, self._pipe = Driver(device), pipe

    def allocate(self, kind: str) -> None:
        if kind == "legacy":
            self._address = self._driver.get("cuMemAlloc", SIZE)
        elif kind == "VMM":
            self._address = self._driver.reserve(SIZE)
            self._driver.back(self._address, SIZE)
        else:
            self._tensor = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
            self._address = self._tensor.data_ptr()
            if not all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()):
                raise AssertionError("PyTorch did not make an expandable segment")
        self._driver.fill(self._address, SIZE, OLD)

    def send_legacy(self) -> None:
        self._pipe.send(self._driver.export_legacy(self._address))

    def send_chunks(self) -> float:
        """Return the seconds that each chunk took."""
        start, offset, chunks = time.monotonic(), 0, 0
        while offset < SIZE:
            descriptor, size = self._driver.export_chunk(self._address + offset)
            self._pipe.send(size)
            reduction.send_handle(self._pipe, descriptor, None)  # by SCM_RIGHTS
            os.close(descriptor)
            offset, chunks = offset + size, chunks + 1
        return (time.monotonic() - start) / chunks

    def unmap(self) -> None:
        self._driver.unmap(self._address, SIZE)

    def free_bytes(self) -> int:
        time.sleep(SETTLING_SECONDS)
        return self._driver.free_bytes()


class Importer:
    def __init__(self, device: str, pipe: Connection) -> None:
        self._driver, self._pipe = Driver(device), pipe

    def receive_legacy(self) -> None:
        self._address = self._driver.import_legacy(self._pipe.recv())

    def receive_chunks(self) -> float:
        """Return the seconds that each chunk took."""
        self._address = self._driver.reserve(SIZE)
        start, offset, chunks = time.monotonic(), 0, 0
        while offset < SIZE:
            size, descriptor = self._pipe.recv(), reduction.recv_handle(self._pipe)
            self._driver.import_chunk(self._address + offset, size, descriptor)
            offset, chunks = offset + size, chunks + 1
        return (time.monotonic() - start) / chunks

    def is_intact(self) -> bool:
        return self._driver.holds(self._address, SIZE, OLD)

    def overwrite_free_memory(self) -> None:
        """Make it likely that pages which were freed under the mapping get other contents."""
        self._driver.fill(self._driver.get("cuMemAlloc", 4 * SIZE), 4 * SIZE, NEW)

    def unmap(self) -> None:
        self._driver.unmap(self._address, SIZE)


@contextlib.contextmanager
def _shared(device: str, kind: str) -> Iterator[tuple[Remote, Remote, list[float]]]:
    """Yield an exporter, an importer that reads its memory, and each one's time for a chunk."""
    near, far = context.Pipe()
    form = "legacy" if kind == "legacy" else "chunks"
    with Remote(Exporter, device, near) as exporter, Remote(Importer, device, far) as importer:
        exporter.call("allocate", kind)
        seconds = [exporter.call(f"send_{form}"), importer.call(f"receive_{form}")]
        if not importer.call("is_intact"):
            raise RemoteError(f"the {kind} import does not hold the exporter's bytes")
        yield exporter, importer, seconds


@contextlib.contextmanager
def _answering(question: str) -> Iterator[None]:
    """The driver's refusal is an answer, not a failure of the probe."""
    try:
        yield
    except RemoteError as error:
        if "DriverError" not in str(error):
            raise
        record(question, f"no: {str(error).partition('DriverError: ')[2]}")


def read_after_exporter_is_killed(device: str) -> None:
    for kind in ("VMM", "legacy"):
        question = f"{kind} import is intact"
        with _answering(question), _shared(device, kind) as (exporter, importer, _):
            exporter.kill()
            time.sleep(SETTLING_SECONDS)
            importer.call("overwrite_free_memory")
            record(question, importer.call("is_intact"))


def export_expandable_segments(device: str) -> None:
    # Only the processes that are started from here on read it.
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    question, kind = "they can be exported", "PyTorch" if device == "cuda" else "VMM"
    with _answering(question), _shared(device, kind) as (_, _, seconds):
        record(question, True)
        record("export, for each chunk", 1e6 * seconds[0], "us")
        record("import, for each chunk", 1e6 * seconds[1], "us")


def free_with_importer_attached(device: str) -> None:
    with _shared(device, "VMM") as (exporter, importer, _):
        before = exporter.call("free_bytes")
        exporter.call("unmap")
        record("freed while it is attached", exporter.call("free_bytes") - before > SIZE / 2)
        record("it still reads the old pages", importer.call("is_intact"))
        importer.call("unmap")
        record("freed once it lets go", exporter.call("free_bytes") - before > SIZE / 2)


def replay_after_remap(device: str) -> None:
    driver = Driver(device)
    address, elsewhere = driver.reserve(SIZE), driver.reserve(SIZE)
    driver.back(address, SIZE)
    driver.fill(address, SIZE, OLD)
    target = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
    storage = torch._C._construct_storage_from_data_pointer(address, target.device, SIZE)
    source = target.new_empty(0).set_(storage, 0, (SIZE,), (1,))
    graph = Cuda().capture(lambda: torch.add(source, 1, out=target))

    driver.call("cuCtxSynchronize")
    driver.unmap(address, SIZE)
    driver.back(elsewhere, SIZE)  # so that the same pages are unlikely to come back
    driver.back(address, SIZE)
    driver.fill(address, SIZE, NEW)
    graph.replay()
    record("reads the new pages", bool((target == NEW + 1).all()))
