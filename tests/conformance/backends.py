"""Where a rank's tensors live: on the host, on the driver double, or on a real GPU.

A `Memory` gives flat byte tensors. Their values are only ever read and written through it, since
PyTorch cannot compute on the double.
"""

import contextlib
import ctypes
import functools
import os
import threading
import warnings
from types import SimpleNamespace

import driver
import pytest
import torch
from librefit import _native, _storage

BACKEND = os.environ.setdefault("REFIT_BACKEND", "double")
HOST = None
"""Stands where a GPU's ordinal would."""

needs_cuda = pytest.mark.skipif(BACKEND == "host", reason="it is about GPU memory")
needs_double = pytest.mark.skipif(BACKEND != "double", reason="it steers or inspects the double")
needs_gpu = pytest.mark.skipif(BACKEND != "gpu", reason="it needs PyTorch's own CUDA allocator")

_GPU_CLOCK_HZ = 2e9  # roughly


@functools.cache
def gpu_count():
    return 0 if BACKEND == "host" else driver.device_count()


def gpu(index):
    """The ordinal to use as GPU `index`. They fold onto as many as there are, or onto the host."""
    return index % gpu_count() if gpu_count() else HOST


def need_gpus(count):
    if gpu_count() < count:
        pytest.skip(f"it needs {count} GPUs, and there are {gpu_count()}")


def open_memory(ordinal):
    if ordinal is HOST:
        return HostMemory()
    return {"double": DoubleMemory, "gpu": GpuMemory}[BACKEND](ordinal)


def _allocate_with_torch(size, skew, device):
    whole = torch.empty(skew + size, dtype=torch.uint8, device=device)
    return whole.new_empty(0).set_(whole.untyped_storage()[skew:]) if skew else whole


def _cuda_bytes(address, size, device):
    return torch.from_dlpack(_native.capsule(address, size, _storage.memory_of(device), None))


class HostMemory:
    def allocate(self, size, skew=0, allocator="torch"):
        """Return `size` bytes that start `skew` bytes past an aligned address."""
        return _allocate_with_torch(size, skew, "cpu")

    def write(self, flat, data, delay=0):
        """Write on this thread's stream, `delay` seconds from now, and do not wait for that."""
        self.copy(flat, data)

    def copy(self, to, source):
        to.copy_(source)

    def stall(self, seconds):
        pass

    def read(self, flat):
        return flat.clone()

    def close(self):
        pass


class _CudaMemory:
    """The thread that makes it gets a current stream that is not ordered against any other."""

    def __init__(self, ordinal):
        self.device, self.segments = torch.device("cuda", ordinal), []
        self._stack = contextlib.ExitStack()
        self.context = self._stack.enter_context(contextlib.closing(driver.Context(ordinal)))
        self.stream = self._stack.enter_context(self._new_current_stream())

    def close(self):
        with self._stack:
            self.context.call("cuCtxSynchronize")

    def allocate(self, size, skew=0, allocator="torch"):
        allocate = {"torch": self._allocate_plain, "vmm": self._map, "pool": self._draw}[allocator]
        return _cuda_bytes(allocate(skew + size) + skew, size, self.device)

    def _allocate_plain(self, size):
        address = self.context.make("cuMemAlloc_v2", size)
        self._stack.callback(self.context.call, "cuMemFree_v2", address)
        return address

    def _map(self, size):
        self.segments.append(driver.Segment(self.context, size))
        self._stack.callback(self.segments[-1].close)
        return self.segments[-1].address

    def _draw(self, size):
        address = self.context.make("cuMemAllocAsync", size, self.stream)
        self._stack.callback(self.context.call, "cuMemFree_v2", address)
        return address

    def copy(self, to, source):
        self.context.call("cuMemcpyAsync", to.data_ptr(), source.data_ptr(), to.nbytes, self.stream)

    def write(self, flat, data, delay=0):
        if delay:  # an upload from pageable memory could block the host until the stall ends
            staged = self.allocate(flat.nbytes)
            self.copy(staged, data)
            self.stall(delay)
            data = staged
        self.copy(flat, data)

    def read(self, flat):
        data = torch.empty(flat.nbytes, dtype=torch.uint8)
        self.copy(data, flat)
        self.context.call("cuStreamSynchronize", self.stream)
        return data

    def begin_capture(self):
        self.context.call("cuStreamBeginCapture_v2", self.stream, driver.CAPTURE_GLOBAL)

    def end_capture(self):
        """Return a function that replays the graph."""
        context, graph = self.context, ctypes.c_uint64()
        context.call("cuStreamEndCapture", self.stream, ctypes.byref(graph))
        replayable = context.make("cuGraphInstantiateWithFlags", graph, 0)
        context.call("cuGraphDestroy", graph)
        self._stack.callback(context.call, "cuGraphExecDestroy", replayable)
        return lambda: context.call("cuGraphLaunch", replayable, self.stream)


class GpuMemory(_CudaMemory):
    def allocate(self, size, skew=0, allocator="torch"):
        if allocator == "torch":
            return _allocate_with_torch(size, skew, self.device)
        return super().allocate(size, skew, allocator)

    @contextlib.contextmanager
    def _new_current_stream(self):
        stream = torch.cuda.Stream(self.device)
        with torch.cuda.stream(stream):
            yield stream.cuda_stream

    def stall(self, seconds):
        with torch.cuda.device(self.device):
            torch.cuda._sleep(int(seconds * _GPU_CLOCK_HZ))


class _Current(threading.local):
    def __init__(self):
        self.memories = {}


_current = _Current()


class DoubleMemory(_CudaMemory):
    @contextlib.contextmanager
    def _new_current_stream(self):
        stream = self.context.make("cuStreamCreate", driver.NON_BLOCKING)
        _current.memories[self.device.index] = self
        yield stream
        del _current.memories[self.device.index]
        self.context.call("cuStreamDestroy_v2", stream)

    def stall(self, seconds):
        driver.stall(self.context, self.stream, seconds)


def _current_stream(ordinal):
    return SimpleNamespace(cuda_stream=_current.memories[ordinal].stream)


def _empty(*size, dtype=None, device=None, _real=torch.empty, **options):
    """As with PyTorch's cache, the memory's last user may still be queued on the current stream."""
    if device is None or torch.device(device).type != "cuda":
        return _real(*size, dtype=dtype, device=device, **options)
    memory, like = _current.memories[device.index], _real(*size, dtype=dtype, device="meta")
    flat = memory.allocate(max(like.nbytes, like.itemsize))
    memory.write(flat, torch.zeros(flat.nbytes, dtype=torch.uint8))
    return flat.view(like.dtype).as_strided(like.shape, like.stride())


def _keep_torch_off_the_driver():
    """The CUDA runtime cannot start on the double, so PyTorch may only describe its memory."""
    torch.cuda._lazy_init = torch.cuda.empty_cache = lambda: None
    torch.cuda.current_stream, torch.empty = _current_stream, _empty
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "CUDA initialization")
        torch._C._ensureCUDADeviceGuardSet()  # a guard that does nothing, so that slicing works


def start():
    """Prepare a process, once its environment is set and before it uses librefit."""
    torch.set_num_threads(1)
    if BACKEND == "double":
        driver.library()
        _keep_torch_off_the_driver()
