"""A module's parameters and persistent buffers, under every name that they have.

This is not `state_dict`, whose hooks may return copies: writes to those would be lost.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise

import torch

from librefit import _native, _wrappers
from librefit._errors import UsageError


def tensors_of(module: object) -> dict[str, torch.Tensor]:
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"expected a module, not {type(module).__name__}")
    outline, tensors = _native.walk(module, _preparation)
    return dict(zip(_names(outline), tensors, strict=True))


def own_tensors(module: torch.nn.Module, prefix: str) -> dict[str, torch.Tensor]:
    """Leave out the children's."""
    outline, tensors = _native.walk(module, None)
    return {f"{prefix}{name}": tensor for name, tensor in zip(outline[1:-1], tensors, strict=True)}


def merge_stages(stages: Iterable[Mapping[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    """Join the tensors of the pipeline stages that one rank holds."""
    merged: dict[str, torch.Tensor] = {}
    for stage in stages:
        for name in merged.keys() & stage.keys():
            if merged[name] is not stage[name]:
                raise UsageError(
                    f"two modules each have their own '{name}'; "
                    "pipeline stages must keep the whole model's names"
                )
        merged.update(stage)
    return merged


@functools.lru_cache(maxsize=256)
def _preparation(kind: type) -> Callable[[torch.nn.Module], object] | None:
    """FSDP2's gathered copies may be rounded, so its master weights are put back in place."""
    return operator.methodcaller("reshard") if _wrappers.traits(kind)[0] else None


@functools.lru_cache(maxsize=16)
def _names(outline: _native.Outline) -> list[str]:
    names: list[str] = []
    # For each module that is open: its prefix, and the name of the child that it only wraps.
    parents: list[tuple[str, str | None]] = [("", "")]
    for item, following in pairwise(("", *outline)):
        if item is None:
            parents.pop()
        elif isinstance(item, str):
            prefix, wrapped = parents[-1]
            if isinstance(following, type):
                inner = prefix if item == wrapped else f"{prefix}{item}."
                parents.append((inner, _wrappers.traits(following)[1]))
            else:
                names.append(prefix + item)
    return names
