"""Places to keep a tensor's values while its memory is given up."""

import ctypes
import os
import tempfile
from abc import ABC, abstractmethod

import torch


class Shelf(ABC):
    """`put` and `take` may be asynchronous on the current stream."""

    @abstractmethod
    def put(self, name: str, tensor: torch.Tensor) -> None: ...

    @abstractmethod
    def take(self, name: str, tensor: torch.Tensor) -> None: ...

    def settle(self) -> None:  # noqa: B027
        """Finish the puts, so that what was put takes none of the device's memory."""


class PageableShelf(Shelf):
    """`.to("cpu")`, into new memory each time."""

    def __init__(self) -> None:
        self._copies: dict[str, torch.Tensor] = {}

    def put(self, name: str, tensor: torch.Tensor) -> None:
        self._copies[name] = tensor.to("cpu")

    def take(self, name: str, tensor: torch.Tensor) -> None:
        tensor.copy_(self._copies.pop(name), non_blocking=True)


class PinnedShelf(Shelf):
    """A pinned buffer for each tensor, made once."""

    def __init__(self) -> None:
        self._buffers: dict[str, torch.Tensor] = {}

    def put(self, name: str, tensor: torch.Tensor) -> None:
        if name not in self._buffers:
            self._buffers[name] = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        self._buffers[name].copy_(tensor, non_blocking=True)

    def take(self, name: str, tensor: torch.Tensor) -> None:
        tensor.copy_(self._buffers[name], non_blocking=True)


class FileShelf(Shelf):
    """A plain write and read of contiguous host tensors, each at its own place in one file."""

    def __init__(self, folder: str) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._offsets: dict[str, int] = {}

    def put(self, name: str, tensor: torch.Tensor) -> None:
        self._file.seek(self._offsets.setdefault(name, self._file.seek(0, os.SEEK_END)))
        self._file.write(_memory(tensor))

    def settle(self) -> None:
        self._file.flush()
        os.fdatasync(self._file.fileno())
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def take(self, name: str, tensor: torch.Tensor) -> None:
        self._file.seek(self._offsets[name])
        if self._file.readinto(_memory(tensor)) != tensor.nbytes:
            raise EOFError(f"'{name}' was cut short")


def _memory(tensor: torch.Tensor) -> ctypes.Array:
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
