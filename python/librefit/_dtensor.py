"""Where a DTensor's local shard lies in the whole tensor.

torch.distributed.tensor is not imported here, since that takes a second that most engines
need not spend.
"""

import math
from typing import Any, NamedTuple

import torch

from librefit._errors import UsageError
from librefit._shards import USE_A_STREAM, Shard, chunk


def unwrap(tensor: torch.Tensor) -> tuple[torch.Tensor, Any]:
    """Return the tensor that holds this rank's elements, and the DTensor's spec or None."""
    local = getattr(tensor, "_local_tensor", None)
    return (tensor, None) if local is None else (local, tensor._spec)  # type: ignore[attr-defined]


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor that holds this rank's elements."""
    return unwrap(tensor)[0]


def locate(name: str, local: torch.Tensor, spec: Any) -> Shard | None:
    """Say which elements `local` holds, or return None on a rank outside the tensor's mesh."""
    if spec is None:
        return Shard.whole(local)
    shape = tuple(spec.shape)
    splits = _splits(name, spec)
    coordinate = spec.mesh.get_coordinate()
    if coordinate is None:
        return None
    runs = [[range(size)] for size in shape]
    for split in splits:
        runs[split.dim] = chunk(
            runs[split.dim], coordinate[split.mesh_dim], split.ranks, split.groups
        )
    extent = [sum(map(len, each)) for each in runs]
    if list(local.shape) != extent and (local.numel() or all(extent)):
        raise UsageError(
            f"'{name}' has a local shard of {list(local.shape)}, but its placements give {extent}"
        )
    return Shard(local, shape, runs)


class _Split(NamedTuple):
    """One placement: each of `groups` chunks of `dim` is shared out among `ranks`."""

    mesh_dim: int
    ranks: int
    dim: int
    groups: int


def _splits(name: str, spec: Any) -> list[_Split]:
    """Return the placements that shard, in the order in which they cut."""
    splits = [
        _Split(mesh_dim, ranks, *_read_placement(name, placement, len(spec.shape)))
        for mesh_dim, (placement, ranks) in enumerate(
            zip(spec.placements, spec.mesh.shape, strict=True)
        )
        if not placement.is_replicate()
    ]
    if stated := getattr(spec, "shard_order", None):
        order = [mesh_dim for entry in stated for mesh_dim in entry.mesh_dims]
        if sorted(order) == [split.mesh_dim for split in splits]:
            return sorted(splits, key=lambda split: order.index(split.mesh_dim))
    return [
        split
        for dim in range(len(spec.shape))
        for split in _in_cutting_order(name, [each for each in splits if each.dim == dim])
    ]


def _read_placement(name: str, placement: Any, ndim: int) -> tuple[int, int]:
    if placement.is_partial():
        raise UsageError(
            f"'{name}' is placed as {placement!r}, so no rank holds its values; "
            "redistribute it to Shard or Replicate"
        )
    if type(placement).__name__ not in ("Shard", "_StridedShard"):
        raise UsageError(f"'{name}' has the unknown placement {placement!r}; {USE_A_STREAM}")
    return placement.dim % ndim, int(getattr(placement, "split_factor", 1))


def _in_cutting_order(name: str, splits: list[_Split]) -> list[_Split]:
    """Order the splits of one dimension.

    A stride means one of two things. FSDP2 strides by the ranks of later placements, to say that
    those cut first. Any other stride is real, as for a fused gate and up.
    """
    ordered: list[_Split] = []
    for split in reversed(splits):
        ahead = [math.prod(each.ranks for each in ordered[:at]) for at in range(len(ordered) + 1)]
        if split.groups not in ahead:
            ordered.insert(0, split)
            continue
        at = ahead.index(split.groups)
        if any(each.groups > 1 for each in ordered[:at]):
            raise UsageError(
                f"'{name}' is strided twice along dimension {split.dim}, which FSDP2 and DTensor "
                "read differently; have FSDP2 shard another dimension, with shard_placement_fn"
            )
        ordered.insert(at, split._replace(groups=1))
    return ordered
