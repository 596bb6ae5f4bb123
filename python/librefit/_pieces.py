"""Pieces, and the things that stand for them: modules, dicts and functions."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import torch

from librefit._delivery import Delivery
from librefit._errors import UsageError
from librefit._modules import merge_stages, tensors_of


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


Weights: TypeAlias = (
    torch.nn.Module
    | Sequence[torch.nn.Module]
    | Mapping[str, torch.Tensor]
    | Sequence[Piece | Delivery]
)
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
        return tensors_of(source)
    if not isinstance(source, Iterable) or isinstance(source, str):
        raise UsageError(
            "expected a module, a dict of tensors, a list of pieces or a function that returns "
            f"one of these, not {type(source).__name__}"
        )
    return source


def resolve_stages(source: Any) -> Mapping[str, torch.Tensor] | Iterable[Any]:
    """As `resolve`, but a list of modules stands for one model, of which they are stages."""
    weights = resolve(source)
    if isinstance(weights, list | tuple) and weights and isinstance(weights[0], torch.nn.Module):
        return merge_stages(map(tensors_of, weights))
    return weights
