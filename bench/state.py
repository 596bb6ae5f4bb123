"""How each side holds a model."""

import math
import re

import torch

from bench.models import Workload
from bench.values import Tensors

KINDS = ("params", "grads", "optimizer")


class TrainingState:
    """A parameter for each checkpoint tensor and, after `train`, gradients and AdamW's moments."""

    def __init__(self, workload: Workload, device: str) -> None:
        self.params = {
            name: torch.nn.Parameter(
                torch.zeros(shape, dtype=workload.trainer_dtype, device=device)
            )
            for name, shape in workload.model.shapes().items()
        }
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


def engine_weights(workload: Workload, device: str) -> Tensors:
    """Return views of parameters that are fused as in vLLM: QKV, gate and up, stacked experts."""
    shapes, members = workload.model.shapes(), {}
    for name in shapes:
        members.setdefault(re.sub(r"experts\.\d+|([qkv]|gate|up)_proj", "*", name), []).append(name)
    views = {}
    for names in members.values():
        sizes = [math.prod(shapes[name]) for name in names]
        fused = torch.zeros(sum(sizes), dtype=workload.engine_dtype, device=device)
        for name, flat in zip(names, fused.split(sizes), strict=True):
            views[name] = flat.view(shapes[name])
    return views
