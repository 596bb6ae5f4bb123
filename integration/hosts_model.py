"""The model of the hosts script, and what a tensor-parallel engine must make of it.

This is the reference, so it uses nothing of librefit.
"""

import hashlib
from collections.abc import Callable

import torch

BLOCKS, WIDTH, HIDDEN = 4, 512, 2048
Weights = dict[str, torch.Tensor]


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(WIDTH))
        self.up = torch.nn.Linear(WIDTH, HIDDEN, bias=False)
        self.down = torch.nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(self.up(x * self.scale).relu())


def make_model() -> torch.nn.Sequential:
    torch.manual_seed(0)
    return torch.nn.Sequential(*(Block() for _ in range(BLOCKS)))


def digest(*tensors: torch.Tensor) -> str:
    raw = (tensor.contiguous().view(torch.uint8).numpy().tobytes() for tensor in tensors)
    return hashlib.sha256(b"".join(raw)).hexdigest()


def split(whole: Weights, ranks: int) -> list[Weights]:
    """What each rank of an engine holds."""

    def part(name: str, rank: int) -> torch.Tensor:
        dim = {"up": 0, "down": 1}.get(name.split(".")[1])
        tensor = whole[name] if dim is None else whole[name].chunk(ranks, dim)[rank]
        return tensor.bfloat16().contiguous()

    return [{name: part(name, rank) for name in whole} for rank in range(ranks)]


def answer(parts: list[Weights], reduce: Callable[[torch.Tensor], object] = id) -> torch.Tensor:
    """Run the model on the parts that are here. `reduce` adds, in place, those of other ranks."""
    x = torch.linspace(-1, 1, WIDTH)
    for block in range(BLOCKS):
        names = [f"{block}.{name}" for name in ("scale", "up.weight", "down.weight")]
        layers = ([part[name].float() for name in names] for part in parts)
        change = sum(down @ (up @ (x * scale)).relu() for scale, up, down in layers)
        reduce(change)
        x = x + change
    return x
