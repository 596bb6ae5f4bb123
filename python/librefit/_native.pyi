from collections.abc import Callable
from typing import Literal, TypeAlias

from torch import Tensor

# name, local view, shape of the whole tensor, offset of the view in it
Described: TypeAlias = tuple[str, Tensor, tuple[int, ...], tuple[int, ...]]
# The tensors, which are held until the update ends, and their pieces or None for no change.
Sight: TypeAlias = tuple[list[Tensor], list[Described] | None]
# Called as an update starts.
Look: TypeAlias = Callable[[], Sight]
# bytes by route, version, bytes, seconds, staging bytes, receivers, why
Figures: TypeAlias = tuple[dict[str, int], int, int, float, int, int, str]

def fingerprint(tensors: list[Tensor], hints: bytes, /) -> bytes:
    """Return bytes that change with any tensor's address, device, type, shape or strides.

    `hints` may hold two addresses for each tensor, which are prefetched.
    """

class Peer:
    """A receiver if `role` is an engine's name; a sender if it is (receivers, bucket_bytes)."""

    def __init__(
        self,
        role: str | tuple[int, int],
        pieces: list[Described],
        endpoint: bytes,
        rank: int,
        world_size: int,
        timeout: float,
        skip: list[str],
        /,
    ) -> None: ...
    def push(self, look: Look, version: int, /) -> Figures: ...
    def pull(self, look: Look, wait: float, /) -> Figures | None: ...
    def state(self) -> tuple[Literal["empty", "ready", "torn"], int | None]: ...
    def invalidate(self) -> None: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...

class Region:
    def __init__(self, size: int, /) -> None: ...
    def address(self) -> int: ...
    def store(self, offset: int, address: int, size: int, /) -> None: ...
    def discard(self, offset: int, size: int, /) -> None: ...
