"""The CUDA driver, real or the double, through ctypes."""

import contextlib
import ctypes
import functools
import os
from ctypes import byref, c_char_p, c_double, c_int, c_long, c_uint64, c_void_p
from pathlib import Path

GRANULE = 2 << 20
NON_BLOCKING = 1
CAPTURE_GLOBAL = 0
OUT_OF_MEMORY = 2

_PINNED = _ON_DEVICE = 1
_READ_WRITE = 3


def double_folder():
    built = Path(__file__).resolve().parents[2] / "build/release/tests/double"
    return Path(os.environ.get("REFIT_DOUBLE", built)).resolve()


@functools.cache
def library():
    """Once the double is loaded by its path, it is what the name libcuda.so.1 finds."""
    on_double = os.environ["REFIT_BACKEND"] == "double"
    return ctypes.CDLL(str(double_folder() / "libcuda.so.1") if on_double else "libcuda.so.1")


def call(function, *arguments):
    """Integers are passed in whole registers, which suits every integer parameter."""
    result = library()[function](*(c_uint64(a) if isinstance(a, int) else a for a in arguments))
    assert result == 0, f"{function} returned {result}"


def make(function, *arguments):
    """Call a function whose first parameter receives a handle or a number, and return that."""
    made = c_uint64()
    call(function, byref(made), *arguments)
    return made.value


def device_count():
    call("cuInit", 0)
    return make("cuDeviceGetCount")


def uuid(ordinal):
    """As CUDA_VISIBLE_DEVICES takes it."""
    raw = ctypes.create_string_buffer(16)
    call("cuInit", 0)
    call("cuDeviceGetUuid_v2", raw, ordinal)
    text = raw.raw.hex()
    return "-".join(["GPU", text[:8], text[8:12], text[12:16], text[16:20], text[20:]])


class Context:
    """A primary context. It is current only inside these calls, so librefit must set its own."""

    def __init__(self, ordinal):
        call("cuInit", 0)
        self.ordinal, self._handle = ordinal, make("cuDevicePrimaryCtxRetain", ordinal)

    def close(self):
        call("cuDevicePrimaryCtxRelease_v2", self.ordinal)

    @contextlib.contextmanager
    def _current(self):
        call("cuCtxPushCurrent_v2", self._handle)
        try:
            yield
        finally:
            make("cuCtxPopCurrent_v2")

    def call(self, function, *arguments):
        with self._current():
            call(function, *arguments)

    def make(self, function, *arguments):
        with self._current():
            return make(function, *arguments)

    def used_bytes(self):
        """Of the device, by all processes."""
        total = c_uint64()
        free = self.make("cuMemGetInfo_v2", byref(total))
        return total.value - free


class Segment:
    """Memory as expandable segments and sleep modes have it: many chunks that can't be exported."""

    def __init__(self, context, size):
        self._context, self._size = context, -(-size // GRANULE) * GRANULE
        self.address = context.make("cuMemAddressReserve", self._size, 0, 0, 0)
        self._mapped = []
        self.wake()

    def wake(self):
        context = self._context
        properties = (c_int * 8)(_PINNED, 0, _ON_DEVICE, context.ordinal)
        access = (c_int * 3)(_ON_DEVICE, context.ordinal, _READ_WRITE)
        for at in range(self.address, self.address + self._size, GRANULE)[len(self._mapped) :]:
            handle = context.make("cuMemCreate", GRANULE, properties, 0)
            context.call("cuMemMap", at, GRANULE, 0, handle, 0)
            context.call("cuMemRelease", handle)
            context.call("cuMemSetAccess", at, GRANULE, access, 1)
            self._mapped.append(at)

    def sleep(self, kept_chunks=0):
        self._context.call("cuCtxSynchronize")
        while len(self._mapped) > kept_chunks:
            self._context.call("cuMemUnmap", self._mapped.pop(), GRANULE)

    def close(self):
        self.sleep()
        self._context.call("cuMemAddressFree", self.address, self._size)


# The rest is only for the double. See tests/double/double.h.


def fail(function, nth, result, times=1):
    library().double_fail(function.encode(), c_long(nth), c_long(times), int(result))


def calls(function):
    counter = library().double_calls
    counter.restype = c_long
    return counter(function.encode())


def stall(context, stream, seconds):
    context.call("double_stall", c_void_p(stream), c_double(seconds))


def live_handles():
    census, count, live = library().double_live, c_long(), {}
    census.restype = c_char_p
    while kind := census(len(live), byref(count)):
        live[kind.decode()] = count.value
    return live
