"""PyTorch storages on memory that the library owns."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable

import torch

from librefit import _dtensor, _native


def memory_of(device: torch.device) -> int:
    """Return the device's `refit_memory`."""
    if device.type == "cpu":
        return 0
    return 1 + (torch.cuda.current_device() if device.index is None else device.index)


def current_stream(gpu: int) -> int:
    """Return the CUstream that PyTorch is using on that GPU in this thread."""
    return int(torch.cuda.current_stream(gpu).cuda_stream)


def wrap(address: int, size: int, device: torch.device, owner: object) -> torch.UntypedStorage:
    """Return a storage on that memory, which keeps `owner` alive."""
    capsule = _native.capsule(address, size, memory_of(device), owner)
    return torch.utils.dlpack.from_dlpack(capsule).untyped_storage()


def identity(tensor: torch.Tensor) -> int:
    """Return the address of the tensor's C++ storage, without making a Python object for it."""
    return torch._C._storage_id(tensor)  # type: ignore[attr-defined, no-any-return]


def users(storage_id: int) -> int:
    """Return how many tensors, and other objects, hold the storage."""
    return torch._C._storage_Use_Count(storage_id)


class Mover:
    """Points every tensor of a storage at other memory."""

    def __init__(self, storages: Iterable[torch.UntypedStorage]) -> None:
        pass

    def can_move(self, storage: torch.UntypedStorage) -> bool:
        return True

    def move(self, storage: torch.UntypedStorage, to: torch.UntypedStorage) -> torch.UntypedStorage:
        """Return a storage that holds the old memory."""
        storage._swap_data_ptr_(to)  # type: ignore[attr-defined]
        return to


class _TensorMover(Mover):
    """Before PyTorch 2.13 a storage's memory cannot be swapped, so its tensors move one by one."""

    def __init__(self, storages: Iterable[torch.UntypedStorage]) -> None:
        wanted = {storage._cdata for storage in storages}
        self._tensors: dict[int, dict[int, torch.Tensor]] = defaultdict(dict)
        for tensor in _every_plain_tensor():
            if identity(tensor) in wanted:
                self._tensors[identity(tensor)][id(tensor)] = tensor

    def can_move(self, storage: torch.UntypedStorage) -> bool:
        """Not if a tensor is out of Python's sight, as one that autograd has saved may be."""
        return users(storage._cdata) == len(self._tensors[storage._cdata]) + 1

    def move(self, storage: torch.UntypedStorage, to: torch.UntypedStorage) -> torch.UntypedStorage:
        for tensor in self._tensors.pop(storage._cdata).values():
            place = (to, tensor.storage_offset(), tensor.shape, tensor.stride())
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                tensor.data = tensor.data.set_(*place)
        return storage


def _every_plain_tensor() -> Iterable[torch.Tensor]:
    for tensor in gc.get_objects():
        if not issubclass(type(tensor), torch.Tensor):
            continue
        tensor = _dtensor.local_of(tensor)
        if is_plain(tensor):
            yield tensor
            if tensor._base is not None:
                yield tensor._base


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its values are simply the bytes that its strides point at."""
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
    )


make_mover: Callable[[Iterable[torch.UntypedStorage]], Mover] = (
    Mover if hasattr(torch.UntypedStorage, "_swap_data_ptr_") else _TensorMover
)
