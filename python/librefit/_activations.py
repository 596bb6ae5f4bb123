"""Keeping activations in pinned host memory between the forward and backward passes."""

from __future__ import annotations

import weakref
from collections import deque
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from librefit import _native, _storage
from librefit._errors import UsageError

if TYPE_CHECKING:
    from typing_extensions import Self

_ALIGNMENT = 512


class _Saved:
    """A tensor that autograd has saved. `offset` is its place in the stash, if it has one."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor: torch.Tensor | None = tensor.detach()
        self.version, self.modified = tensor._version, False
        self.offset: int | None = None
        self.layout: tuple[Any, ...] = ()
        self.earlier: weakref.ref[_Saved] | None = None
        self.pinned_identity: StorageWeakRef | None = None

    def check_version(self) -> None:
        """Hooks turn off autograd's own check for writes in place."""
        self.modified |= self.tensor is not None and self.tensor._version != self.version


class _Flight(NamedTuple):
    """A copy that has not been joined. It keeps its tensor's memory from being used again."""

    saved: _Saved
    number: int
    stream: int


class _Places:
    """Hands out ranges of the stash as a ring, which suits both orders that they are freed in."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._taken: deque[tuple[int, int, weakref.ref[_Saved]]] = deque()

    def newest(self) -> weakref.ref[_Saved] | None:
        while self._taken and self._taken[0][2]() is None:
            self._taken.popleft()
        while self._taken and self._taken[-1][2]() is None:
            self._taken.pop()
        return self._taken[-1][2] if self._taken else None

    def take(self, size: int, owner: _Saved) -> int | None:
        gaps = [(0, self._capacity)]
        if self.newest():
            first, end = self._taken[0][0], self._taken[-1][1]
            gaps = [(end, self._capacity), (0, first)] if first < end else [(end, first)]
        for begin, limit in gaps:
            if begin + size <= limit:
                end = -(-(begin + size) // _ALIGNMENT) * _ALIGNMENT
                self._taken.append((begin, end, weakref.ref(owner)))
                return begin
        return None


class ActivationOffload:
    """A context manager for the forward pass, which can be used again and again.

    Tensors of `min_bytes` or more that autograd saves go to `capacity_bytes` of pinned memory,
    which is allocated now. Parameters, and whatever does not fit, stay on the GPU. The backward
    pass fetches `prefetch` tensors ahead. Nothing waits on the host, so a whole iteration can be
    captured in a CUDA graph; then keep this object, for that graph alone, for as long as the graph.
    """

    def __init__(
        self,
        capacity_bytes: int,
        device: torch.device | str | None = None,
        *,
        min_bytes: int = 1 << 20,
        prefetch: int = 2,
    ) -> None:
        if prefetch < 0:
            raise UsageError(f"prefetch is {prefetch}; it must not be negative")
        if device is None and not torch.cuda.is_available():
            raise UsageError("activations can be offloaded only from a GPU, and PyTorch sees none")
        self._memory = _storage.memory_of(torch.device("cuda" if device is None else device))
        self._stash = _native.Stash(self._memory, capacity_bytes)
        self._places = _Places(capacity_bytes)
        self._min_bytes, self._prefetch = max(min_bytes, 1), prefetch
        self._known: weakref.WeakValueDictionary[Any, _Saved] = weakref.WeakValueDictionary()
        self._leaving: deque[_Flight] = deque()
        self._arriving: deque[_Flight] = deque()
        self._hooks: list[torch.autograd.graph.saved_tensors_hooks] = []
        self.offloaded_bytes = 0
        """Of the last forward pass."""
        self.overflow_bytes = 0
        """That stayed on the GPU in the last forward pass, for lack of capacity."""

    def __enter__(self) -> Self:
        self.offloaded_bytes = self.overflow_bytes = 0
        self._hooks.append(torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack))
        self._hooks[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._hooks.pop().__exit__(*exception)
        self._let_go(0)

    def _stream(self) -> int:
        return _storage.current_stream(self._memory - 1)

    def _suits(self, tensor: torch.Tensor) -> bool:
        base = tensor if tensor._base is None else tensor._base
        return (
            _storage.is_plain(tensor)
            and tensor.nbytes >= self._min_bytes
            and _storage.memory_of(tensor.device) == self._memory
            and not isinstance(base, torch.nn.Parameter)
            and not (tensor.is_conj() or tensor.is_neg())
            and _is_dense(tensor)
        )

    def _pack(self, tensor: torch.Tensor) -> _Saved:
        saved = _Saved(tensor)
        if not self._suits(tensor):
            return saved
        saved.layout = tensor.shape, tensor.stride(), tensor.dtype, tensor.device
        key = _storage.identity(tensor), tensor.data_ptr(), saved.layout, saved.version
        if twin := self._known.get(key):
            return twin
        saved.earlier = self._places.newest()
        saved.offset = self._places.take(tensor.nbytes, saved)
        if saved.offset is None:
            self.overflow_bytes += tensor.nbytes
            return saved
        # While this lives, no other storage can have the identity that is in the key.
        saved.pinned_identity = StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]
        self._known[key] = saved
        self._leaving.append(self._copy(saved, inwards=True))
        self.offloaded_bytes += tensor.nbytes
        self._let_go(self._prefetch)
        return saved

    def _copy(self, saved: _Saved, *, inwards: bool) -> _Flight:
        assert saved.tensor is not None
        assert saved.offset is not None
        stream, tensor = self._stream(), saved.tensor
        number = self._stash.copy(inwards, saved.offset, tensor.data_ptr(), tensor.nbytes, stream)
        return _Flight(saved, number, stream)

    def _let_go(self, keep: int) -> None:
        """Drop the tensors that are on their way out, except for the last few."""
        while len(self._leaving) > keep:
            flight = self._leaving.popleft()
            self._stash.join(flight.number, flight.stream)
            flight.saved.check_version()
            flight.saved.tensor = None

    def _unpack(self, saved: _Saved) -> torch.Tensor:
        self._let_go(0)
        if saved.offset is not None:
            self._fetch(saved)
            self._fetch_ahead(saved)
            self._land(saved)
        saved.check_version()
        if saved.modified:
            raise RuntimeError("a tensor that the backward pass needs was modified in place")
        assert saved.tensor is not None
        return saved.tensor

    def _fetch(self, saved: _Saved) -> None:
        if saved.tensor is None:
            shape, stride, dtype, device = saved.layout
            saved.tensor = torch.empty_strided(shape, stride, dtype=dtype, device=device)
            saved.version = saved.tensor._version
            self._arriving.append(self._copy(saved, inwards=False))

    def _fetch_ahead(self, saved: _Saved) -> None:
        if torch._C._current_graph_task_id() == -1:
            return  # there is no backward pass, at whose end the copies could be joined
        for _ in range(self._prefetch):
            earlier = saved.earlier and saved.earlier()
            if not earlier:
                break
            self._fetch(saved := earlier)
        torch.autograd.Variable._execution_engine.queue_callback(self._land)

    def _land(self, saved: _Saved | None = None) -> None:
        """Join the incoming copies up to that tensor's, or all of them."""
        while any(saved in (None, flight.saved) for flight in self._arriving):
            flight = self._arriving.popleft()
            for stream in {flight.stream, self._stream()}:
                self._stash.join(flight.number, stream)


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill one range of memory, in any order."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True
