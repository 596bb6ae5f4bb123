"""Stacked experts, under the names that checkpoints give them one by one."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch

from librefit import _dtensor
from librefit._errors import UsageError
from librefit._pieces import Piece, Source, resolve


def split_experts(
    source: Source, names: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj")
) -> Callable[[], list[Piece]]:
    """Return a source for an engine whose loader does not take transformers' stacked experts.

    `experts.gate_up_proj` [E, 2I, H] and `experts.down_proj` [E, H, I] become
    `experts.N.NAME.weight`, for the `names` of gate, up and down. Nothing is copied.
    """
    parts = {"gate_up_proj": names[:2], "down_proj": names[2:]}

    def pieces() -> Iterator[Piece]:
        tensors = resolve(source)
        if not isinstance(tensors, Mapping):
            raise UsageError("split_experts takes a module or a dict of tensors, not pieces")
        for name, tensor in tensors.items():
            prefix, _, kind = name.rpartition(".")
            if prefix.rpartition(".")[2] == "experts" and kind in parts and tensor.ndim == 3:
                yield from _split(name, tensor, parts[kind])
            else:
                yield Piece(name, tensor)

    return lambda: list(pieces())


def _split(name: str, stack: torch.Tensor, parts: Sequence[str]) -> Iterator[Piece]:
    local, spec = _dtensor.unwrap(stack)
    start = (0, 0, 0) if spec is None else _dtensor.shard_offset(name, local, spec)
    if start is None or local.numel() == 0:
        return
    prefix, rows = name.rpartition(".")[0], stack.shape[1] // len(parts)
    for expert, matrix in enumerate(local.detach(), start[0]):
        for index, part in enumerate(parts):
            first = index * rows - start[1]  # the part's first row, counted from the shard's
            view = matrix[max(first, 0) : max(first + rows, 0)]
            if view.numel():
                shape, offset = (rows, stack.shape[2]), (max(-first, 0), start[2])
                yield Piece(f"{prefix}.{expert}.{part}.weight", view, shape=shape, offset=offset)
