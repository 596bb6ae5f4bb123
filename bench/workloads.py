"""A model, and the part of it that each rank holds."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch

from bench.models import LLAMA_3_8B, QWEN2_5_0_5B, QWEN3_30B_A3B, Decoder, Stack


class Box(NamedTuple):
    """The part of a tensor of `shape` that one rank holds."""

    shape: tuple[int, ...]
    offset: tuple[int, ...]
    extent: tuple[int, ...]

    @classmethod
    def of(
        cls, shape: tuple[int, ...], cut: int | None = None, rank: int = 0, ranks: int = 1
    ) -> "Box":
        """Divide one dimension as FSDP does: the last ranks may get less, or nothing."""
        offset, extent = [0] * len(shape), list(shape)
        if cut is not None:
            step = -(-shape[cut] // ranks)
            offset[cut] = min(rank * step, shape[cut])
            extent[cut] = min(step, shape[cut] - offset[cut])
        return cls(shape, tuple(offset), tuple(extent))

    @property
    def elements(self) -> int:
        return math.prod(self.extent)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(at, at + n) for at, n in zip(self.offset, self.extent, strict=True))


Boxes = dict[str, Box]


@dataclass(frozen=True)
class Workload:
    """The trainer's ranks hold bands of rows, as in FSDP. The engine's are tensor parallel."""

    model: Decoder | Stack
    trainer_dtype: torch.dtype = torch.bfloat16
    engine_dtype: torch.dtype = torch.bfloat16
    trainers: int = 1
    engines: int = 1
    transposed: bool = False
    """The engine stores its matrices column by column."""
    skew: int = 0
    """The elements by which the engine's buffers miss their alignment."""
    modules: bool = False
    """librefit is given modules, rather than dicts or pieces."""

    def scaled(self, scale: float) -> "Workload":
        return replace(self, model=self.model.scaled(scale))

    def trainer_boxes(self, rank: int) -> Boxes:
        shapes = self.model.shapes().items()
        return {name: Box.of(shape, 0, rank, self.trainers) for name, shape in shapes}

    def engine_boxes(self, rank: int) -> Boxes:
        shapes, cut = self.model.shapes().items(), self.model.cut
        return {name: Box.of(shape, cut(name), rank, self.engines) for name, shape in shapes}

    @cached_property
    def source_bytes(self) -> int:
        return sum(map(math.prod, self.model.shapes().values())) * self.trainer_dtype.itemsize

    @cached_property
    def destination_bytes(self) -> int:
        return self.engine_dtype.itemsize * sum(
            math.prod(shape) * (self.engines if self.model.cut(name) is None else 1)
            for name, shape in self.model.shapes().items()
        )

    @property
    def traffic(self) -> int:
        """The bytes that any refit must read and write."""
        return self.source_bytes + self.destination_bytes


WORKLOADS = {
    "llama-bf16": Workload(LLAMA_3_8B),
    "llama-fp32": Workload(LLAMA_3_8B, torch.float32),
    "experts": Workload(replace(QWEN3_30B_A3B, layers=24)),
}
# With gradients and AdamW's moments, this is 7.9 GB.
TRAINING = Workload(QWEN2_5_0_5B, torch.float32)
