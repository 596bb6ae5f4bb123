"""Just enough of the CUDA driver for the probes, with no help from librefit."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import byref, c_char, c_char_p, c_int, c_uint64, c_void_p
from pathlib import Path

_ABI = 12000  # the version whose signatures are used here
_FILE_DESCRIPTOR = _ON_DEVICE = _PINNED = _LAZY_PEER_ACCESS = 1
_READ, _READ_WRITE = 1, 3
_NOT_READY = 600


class DriverError(Exception):
    pass


class _IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


def load(name: str, device: str) -> ctypes.CDLL:
    return ctypes.CDLL(name if device == "cuda" else Path(os.environ["REFIT_DOUBLE"], name))


def widen(arguments: tuple) -> list:
    """Pass integers as 64 bits. A narrower parameter reads the low half of the same register."""
    return [c_uint64(each) if isinstance(each, int) else each for each in arguments]


class Driver:
    """Device 0, with its primary context current on the thread that made this."""

    def __init__(self, device: str) -> None:
        self._library = load("libcuda.so.1", device)
        self._function = functools.cache(self._look_up)
        self._handles: dict[int, int] = {}
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent", self.get("cuDevicePrimaryCtxRetain", 0))

    def _look_up(self, name: str) -> Callable[..., int]:
        address = c_void_p()
        self._library.cuGetProcAddress_v2(name.encode(), byref(address), _ABI, c_uint64(0), None)
        if not address:
            raise DriverError(f"the driver lacks {name}")
        return ctypes.cast(address, ctypes.CFUNCTYPE(c_int))

    def call(self, name: str, *arguments: object, allowed: int = 0) -> int:
        status = self._function(name)(*widen(arguments))
        if status not in (0, allowed):
            text = c_char_p(b"an unknown error")
            self._function("cuGetErrorName")(status, byref(text))
            raise DriverError(f"{name} gave {(text.value or b'').decode()} ({status})")
        return status

    def get(self, name: str, *arguments: object) -> int:
        """Call a function whose first parameter is where it puts its result."""
        result = c_uint64()
        self.call(name, byref(result), *arguments)
        return result.value

    def free_bytes(self) -> int:
        return self.get("cuMemGetInfo", byref(c_uint64()))

    def is_idle(self, stream: int) -> bool:
        return self.call("cuStreamQuery", stream, allowed=_NOT_READY) == 0

    def fill(self, address: int, size: int, byte: int) -> None:
        self.call("cuMemsetD8Async", address, byte, size, 0)
        self.call("cuCtxSynchronize")

    def holds(self, address: int, size: int, byte: int) -> bool:
        copy = (c_char * size)()
        self.call("cuMemcpyDtoHAsync", copy, address, size, 0)
        self.call("cuCtxSynchronize")
        return copy.raw == bytes([byte]) * size

    def export_legacy(self, address: int) -> bytes:
        handle = _IpcHandle()
        self.call("cuIpcGetMemHandle", byref(handle), address)
        return bytes(handle)

    def import_legacy(self, handle: bytes) -> int:
        return self.get(
            "cuIpcOpenMemHandle", _IpcHandle.from_buffer_copy(handle), _LAZY_PEER_ACCESS
        )

    def reserve(self, size: int) -> int:
        return self.get("cuMemAddressReserve", size, 0, 0, 0)

    def back(self, address: int, size: int) -> None:
        """Map new, exportable memory at a reserved address."""
        properties = (c_int * 8)(_PINNED, _FILE_DESCRIPTOR, _ON_DEVICE, 0)
        self._map(address, size, self.get("cuMemCreate", size, properties, 0), _READ_WRITE)

    def export_chunk(self, address: int) -> tuple[int, int]:
        """Return a descriptor for the VMM chunk that starts at `address`, and the chunk's size."""
        size = c_uint64()
        base = self.get("cuMemGetAddressRange", byref(size), address)
        if base != address:
            raise DriverError(f"the chunk starts {address - base} bytes earlier")
        handle = self.get("cuMemRetainAllocationHandle", address)
        descriptor = self.get("cuMemExportToShareableHandle", handle, _FILE_DESCRIPTOR, 0)
        self.call("cuMemRelease", handle)
        return descriptor, size.value

    def import_chunk(self, address: int, size: int, descriptor: int) -> None:
        """Map a chunk read-only at a reserved address, and close its descriptor."""
        handle = self.get("cuMemImportFromShareableHandle", descriptor, _FILE_DESCRIPTOR)
        os.close(descriptor)
        self._map(address, size, handle, _READ)

    def unmap(self, address: int, size: int) -> None:
        self.call("cuMemUnmap", address, size)
        self.call("cuMemRelease", self._handles.pop(address))

    def _map(self, address: int, size: int, handle: int, access: int) -> None:
        self.call("cuMemMap", address, size, 0, handle, 0)
        self._handles[address] = handle
        self.call("cuMemSetAccess", address, size, (c_int * 3)(_ON_DEVICE, 0, access), 1)
