"""Where a rank's tensors live: on the host, on the driver double, or on a real GPU.

A `Memory` gives flat byte tensors. Their values are only ever read and written through it, since
PyTorch cannot compute on the double.
"""

import contextlib
import functools
import os
import threading
import warnings
from types import SimpleNamespace

import driver
import pytest
import torch

BACKEND = os.environ.setdefault("REFIT_BACKEND", "double")
HOST = None
"""Stands where a GPU's ordinal would."""

needs_cuda = pytest.mark.skipif(BACKEND == "host", reason="it is about GPU memory")
needs_double = pytest.mark.skipif(BACKEND != "double", reason="it steers or inspects the double")
needs_gpu = pytest.mark.skipif(BACKEND != "gpu", reason="it needs PyTorch's own CUDA allocator")

_SLOWEST_CLOCK_HZ = 1e9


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


class HostMemory:
    def allocate(self, size, skew=0, allocator="torch"):
        """Return `size` bytes that start `skew` bytes past an aligned address."""
        return _allocate_with_torch(size, skew, "cpu")

    def write(self, flat, data, delay=0):
        """Write on this thread's stream, `delay` seconds from now, and do not wait for that."""
        flat.copy_(data)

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
        self.stream = self.context.make("cuStreamCreate", driver.NON_BLOCKING)
        self._stack.callback(self.context.call, "cuStreamDestroy_v2", self.stream)
        self._stack.enter_context(self._make_stream_current())

    def close(self):
        with self._stack:
            self.context.call("cuCtxSynchronize")

    def allocate(self, size, skew=0, allocator="torch"):
        allocate = {"torch": self._allocate_plain, "vmm": self._map, "pool": self._draw}[allocator]
        return self._wrap(allocate(skew + size) + skew, size)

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

    def _wrap(self, address, size):
        storage = torch._C._construct_storage_from_data_pointer(address, self.device, size)
        layout = {"size": (size,), "stride": (1,), "storage_offset": 0, "dtype": torch.uint8}
        place = {"data_ptr": address, "nbytes": size, "device": self.device}
        return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout | place, storage)

    def copy(self, to, source):
        self.context.call("cuMemcpyAsync", to.data_ptr(), source.data_ptr(), to.nbytes, self.stream)

    def write(self, flat, data, delay=0):
        if delay:  # an upload from pageable memory could block the host until the stall ends
            staged = self.allocate(flat.nbytes)
            self.copy(staged, data)
            self._stall(delay)
            data = staged
        self.copy(flat, data)

    def read(self, flat):
        data = torch.empty(flat.nbytes, dtype=torch.uint8)
        self.copy(data, flat)
        self.context.call("cuStreamSynchronize", self.stream)
        return data

    def capture(self, work):
        """Capture what `work` queues as a graph, and return a function that replays it."""
        context, graph = self.context, driver.c_uint64()
        context.call("cuStreamBeginCapture_v2", self.stream, driver.CAPTURE_THREAD_LOCAL)
        work()
        context.call("cuStreamEndCapture", self.stream, driver.byref(graph))
        replayable = context.make("cuGraphInstantiateWithFlags", graph, 0)
        context.call("cuGraphDestroy", graph)
        self._stack.callback(context.call, "cuGraphExecDestroy", replayable)
        return lambda: context.call("cuGraphLaunch", replayable, self.stream)


class GpuMemory(_CudaMemory):
    def allocate(self, size, skew=0, allocator="torch"):
        if allocator == "torch":
            return _allocate_with_torch(size, skew, self.device)
        return super().allocate(size, skew, allocator)

    def _make_stream_current(self):
        return torch.cuda.stream(torch.cuda.ExternalStream(self.stream, self.device))

    def _stall(self, seconds):
        with torch.cuda.device(self.device):
            torch.cuda._sleep(int(seconds * _SLOWEST_CLOCK_HZ))


class _Streams(threading.local):
    def __init__(self):
        self.by_ordinal = {}


_current = _Streams()


class DoubleMemory(_CudaMemory):
    @contextlib.contextmanager
    def _make_stream_current(self):
        _current.by_ordinal[self.device.index] = self.stream
        yield
        del _current.by_ordinal[self.device.index]

    def _stall(self, seconds):
        driver.stall(self.context, self.stream, seconds)


def _current_stream(device):
    ordinal = device if isinstance(device, int) else torch.device(device).index
    return SimpleNamespace(cuda_stream=_current.by_ordinal.get(ordinal, 0))


def _keep_torch_off_the_driver():
    """The CUDA runtime cannot start on the double, so PyTorch may only describe its memory."""
    torch.cuda._lazy_init = lambda: None
    torch.cuda.empty_cache = lambda: None
    torch.cuda.current_stream = _current_stream
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "CUDA initialization")
        torch._C._ensureCUDADeviceGuardSet()  # a guard that does nothing, so that slicing works


def start():
    """Prepare a process, once its environment is set and before it uses librefit."""
    torch.set_num_threads(1)
    if BACKEND == "double":
        driver.library()
        _keep_torch_off_the_driver()
