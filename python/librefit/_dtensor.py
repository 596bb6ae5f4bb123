"""Where a DTensor's local shard lies in the whole tensor.

torch.distributed.tensor is not imported here, since that takes a second that most engines
need not spend.
"""

from typing import Any

import torch

from librefit._errors import UsageError


def unwrap(tensor: torch.Tensor) -> tuple[torch.Tensor, Any]:
    """Return the tensor that holds this rank's elements, and the DTensor's spec or None."""
    local = getattr(tensor, "_local_tensor", None)
    return (tensor, None) if local is None else (local, tensor._spec)  # type: ignore[attr-defined]


def shard_offset(name: str, local: torch.Tensor, spec: Any) -> tuple[int, ...] | None:
    """Return where the shard starts, or None on a rank that is outside the tensor's mesh."""
    coordinate = spec.mesh.get_coordinate()
    if coordinate is None:
        return None
    offset, extent = [0] * len(spec.shape), list(spec.shape)
    for placement, index, ranks in zip(spec.placements, coordinate, spec.mesh.shape, strict=True):
        if placement.is_replicate():
            continue
        if type(placement).__name__ != "Shard":
            raise UsageError(f"'{name}' is placed as {placement!r}; use Shard or Replicate")
        # As torch.chunk cuts: the last shards may be short or empty.
        length = extent[placement.dim]
        chunk = -(-length // ranks)
        start = min(index * chunk, length)
        offset[placement.dim] += start
        extent[placement.dim] = min(chunk, length - start)
    if list(local.shape) != extent and (local.numel() or all(extent)):
        raise UsageError(
            f"'{name}' has a local shard of {list(local.shape)}, but its placements give {extent}"
        )
    return tuple(offset) if all(extent) else (0,) * len(offset)
