"""Pieces, and the things that stand for them: modules, dicts and functions."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import torch

from librefit._delivery import Delivery
from librefit._errors import UsageError


@dataclass(frozen=True, eq=False, slots=True)
class Piece:
    """The box of the checkpoint tensor `name` that starts at `offset` and lives in `tensor`.

    `shape` is the whole checkpoint tensor's. By default the piece is all of it.
    """

    name: str
    tensor: torch.Tensor
    _: KW_ONLY
    shape: Sequence[int] | None = None
    offset: Sequence[int] | None = None

    def __post_init__(self) -> None:
        check_entry(self.name, self.tensor)
        if self.shape is None and self.offset is not None:
            raise UsageError(f"'{self.name}' has an offset, so it needs the whole tensor's shape")
        for field in ("shape", "offset"):
            if (numbers := getattr(self, field)) is not None:
                object.__setattr__(self, field, tuple(map(operator.index, numbers)))


Weights: TypeAlias = torch.nn.Module | Mapping[str, torch.Tensor] | Sequence[Piece | Delivery]
Source: TypeAlias = Weights | Callable[[], Weights]


def check_entry(name: object, tensor: object) -> None:
    if not isinstance(name, str):
        raise UsageError(f"a tensor's name must be a string, not {name!r}")
    if not isinstance(tensor, torch.Tensor):
        raise UsageError(f"'{name}' is a {type(tensor).__name__}, not a tensor")


def is_function(source: object) -> bool:
    return callable(source) and not isinstance(source, torch.nn.Module)


def resolve(source: Any) -> Mapping[str, torch.Tensor] | Iterable[Any]:
    """Reduce a function or a module to the dict or the list that it stands for now."""
    if is_function(source):
        source = source()
    if isinstance(source, torch.nn.Module):
        tensors: dict[str, torch.Tensor] = {}
        _collect(source, "", tensors)
        return tensors
    if not isinstance(source, Iterable) or isinstance(source, str):
        raise UsageError(
            "expected a module, a dict of tensors, a list of pieces or a function that returns "
            f"one of these, not {type(source).__name__}"
        )
    return source


@functools.lru_cache(maxsize=256)
def _is_fsdp(kind: type) -> bool:
    return hasattr(kind, "_get_fsdp_state")


def _collect(module: torch.nn.Module, prefix: str, tensors: dict[str, torch.Tensor]) -> None:
    """Add the parameters and persistent buffers, under every name that they have.

    This is not `state_dict`, whose hooks may return copies: writes to those would be lost.
    """
    kind: type = type(module)
    if _is_fsdp(kind):
        module.reshard()  # type: ignore[operator]  # FSDP2's gathered copies may be rounded
    for name, parameter in module._parameters.items():
        if parameter is not None:
            tensors[prefix + name] = parameter
    for name, buffer in module._buffers.items():
        if buffer is not None and name not in module._non_persistent_buffers_set:
            tensors[prefix + name] = buffer
    for name, child in module._modules.items():
        if child is not None:
            _collect(child, f"{prefix}{name}.", tensors)
