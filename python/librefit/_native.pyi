from collections.abc import Callable
from typing import Literal, Protocol, TypeAlias

from torch import Tensor, nn

# name, local view, shape of the whole tensor, offset of the view in it
InPlace: TypeAlias = tuple[str, Tensor, tuple[int, ...], tuple[int, ...]]
# name, refit_dtype or 0 for all the rest of a stream, shape, refit_memory
Delivered: TypeAlias = tuple[str, int, tuple[int, ...], int]
Described: TypeAlias = InPlace | Delivered
# The tensors, which are held until the update ends, and their pieces or None for no change.
Sight: TypeAlias = tuple[list[Tensor], list[Described] | None]
# name, shape, refit_dtype
Offered: TypeAlias = tuple[str, list[int], int]
# bytes by route, engine, receiver rank, sender rank, staging bytes
Row: TypeAlias = tuple[dict[str, int], str, int, int, int]
# bytes by route, version, bytes, seconds, staging bytes, receivers, why, seconds by phase
Figures: TypeAlias = tuple[dict[str, int], int, int, float, int, int, str, dict[str, float]]
# A module: its type, its tensors' names, each child's name and outline, and None.
Outline: TypeAlias = tuple[type | str | None, ...]

class Hooks(Protocol):
    """The C API's hooks. A sender's also have `next`, and a receiver's `announce` and `load`."""

    def look(self) -> Sight: ...
    def stream(self, gpu: int, /) -> int: ...
    def log(self, level: int, text: str, /) -> None: ...

def capsule(address: int, size: int, memory: int, owner: object, /) -> object:
    """Return a DLPack capsule of those bytes, which keeps `owner` alive."""

def offer_pages(address: int, size: int, /) -> None:
    """Let the kernel take the pages of that host memory, until they are written again."""

def dtype(tensor: Tensor, /) -> int:
    """Return the tensor's `refit_dtype`."""

def memory_report(ask: Callable[[int], tuple[int, int] | None], /) -> tuple[str, str]:
    """Return the table and the JSON. `ask` gives PyTorch's allocated and reserved for a GPU."""

def fingerprint(tensors: list[Tensor], hints: bytes, /) -> bytes:
    """Return bytes that change with any tensor's address, device, type, shape or strides.

    `hints` may hold two addresses for each tensor, which are prefetched.
    """

def walk(
    module: nn.Module, preparation: Callable[[type], Callable[[nn.Module], object] | None] | None, /
) -> tuple[Outline, list[Tensor]]:
    """`preparation` gives what to call on a module first. Without it, children are left out."""

class Peer:
    """`role` is a receiver's (engine, whether it loads) or a sender's (receivers, bucket_bytes)."""

    def __init__(
        self,
        role: tuple[str, bool] | tuple[int, int],
        pieces: list[Described],
        endpoint: bytes,
        key: str | None,
        rank: int,
        world_size: int,
        timeout: float,
        skip: list[str],
        /,
    ) -> None: ...
    def push(
        self,
        hooks: Hooks,
        version: int,
        only: list[str],
        outline: list[Delivered] | None,
        verifies: bool,
        /,
    ) -> Figures:
        """With an outline, even an empty one, it sends the stream that `hooks.next` gives."""
    def verify(self, hooks: Hooks, /) -> None: ...
    def plan(self, hooks: Hooks, /) -> tuple[list[Row], str, str]:
        """Return the rows, the table and the mismatches."""
    def pull(self, hooks: Hooks, wait: float, /) -> Figures | None: ...
    def next(self) -> tuple[int, Offered] | None: ...
    def fetch(self, address: int, /) -> None: ...
    def state(self) -> tuple[Literal["empty", "ready", "torn"], int | None]: ...
    def invalidate(self) -> None: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...

class Region:
    def __init__(self, memory: int, size: int, /) -> None: ...
    def address(self) -> int: ...
    def store(self, offset: int, address: int, size: int, /) -> None: ...
    def discard(self, offset: int, size: int, /) -> None: ...
    def offload(self, mode: int, folder: bytes, /) -> None: ...
    def restore(self) -> None: ...
    def resident(self) -> int: ...

class Stash:
    def __init__(self, gpu: int, size: int, /) -> None: ...
    def copy(self, inwards: bool, offset: int, address: int, size: int, stream: int, /) -> int: ...
    def join(self, number: int, stream: int, /) -> None: ...
