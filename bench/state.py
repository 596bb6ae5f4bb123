"""How each side holds a model."""

import re

import torch

from bench.values import Tensors
from bench.workloads import Boxes, Workload

KINDS = ("params", "grads", "optimizer")


class TrainingState:
    """Parameters and, after `train`, gradients and AdamW's moments."""

    def __init__(self, params: Tensors) -> None:
        self.params = params
        self.model = torch.nn.ParameterList(self.params.values())
        self.optimizer: torch.optim.Optimizer | None = None

    def train(self) -> None:
        for param in self.params.values():
            param.grad = torch.zeros_like(param)
        self.optimizer = torch.optim.AdamW(self.params.values())
        self.optimizer.step()

    def tensors(self, *kinds: str) -> Tensors:
        """Return the tensors of some kinds, or of all. AdamW's step counts are left out."""
        kinds = kinds or KINDS
        tensors = dict(self.params) if "params" in kinds else {}
        for name, param in self.params.items() if self.optimizer else ():
            if "grads" in kinds:
                tensors[f"{name}:grad"] = param.grad
            for moment in ("exp_avg", "exp_avg_sq") if "optimizer" in kinds else ():
                tensors[f"{name}:{moment}"] = self.optimizer.state[param][moment]
        return tensors


def private_shards(workload: Workload, rank: int, device: str) -> Tensors:
    """Return a trainer rank's parameters, each in ordinary memory, with no values yet."""
    dtype = workload.trainer_dtype
    return {
        name: torch.nn.Parameter(torch.empty(box.extent, dtype=dtype, device=device))
        for name, box in workload.trainer_boxes(rank).items()
    }


def engine_weights(workload: Workload, boxes: Boxes, device: str) -> Tensors:
    """Return views of parameters that are fused as in vLLM: QKV, gate and up, stacked experts."""
    groups: dict[str, Boxes] = {}
    for name, box in boxes.items():
        groups.setdefault(re.sub(r"experts\.\d+|([qkv]|gate|up)_proj", "*", name), {})[name] = box
    views = {}
    for group in groups.values():
        fused = buffer_for(group, workload.engine_dtype, device, spare=workload.skew)
        views |= carve(fused[workload.skew :], group, workload.transposed)
    return views


def buffer_for(boxes: Boxes, dtype: torch.dtype, device: str, spare: int = 0) -> torch.Tensor:
    elements = sum(box.elements for box in boxes.values())
    return torch.empty(elements + spare, dtype=dtype, device=device)


def carve(buffer: torch.Tensor, boxes: Boxes, transposed: bool = False) -> Tensors:
    """Return a view for each box, one after another in `buffer`."""
    flats = buffer.split([box.elements for box in boxes.values()])
    return {
        name: flat.view(box.extent[::-1]).t() if transposed else flat.view(box.extent)
        for (name, box), flat in zip(boxes.items(), flats, strict=True)
    }


def as_module(tensors: Tensors) -> torch.nn.Module:
    """Return a tree of modules whose parameters have these names and this memory."""
    root = torch.nn.Module()
    for name, tensor in tensors.items():
        module, (*path, leaf) = root, name.split(".")
        for child in path:
            if not hasattr(module, child):
                module.add_module(child, torch.nn.Module())
            module = getattr(module, child)
        module.register_parameter(leaf, torch.nn.Parameter(tensor))
    return root
