"""The custom weight loader, which SGLang calls in each worker."""

import base64
import json
import pickle
from dataclasses import asdict

import torch
import torch.distributed as dist

from librefit.engines._host import Host
from librefit.engines._intake import Intake
from librefit.engines._orders import Note, Order

LOADER = "librefit.sglang.load"

_intakes: dict[torch.nn.Module, Intake] = {}


def pack(order: Order) -> str:
    """SGLang passes on only pickled named tensors, so the order is the name of an empty one."""
    named_tensors = [(json.dumps(asdict(order)), torch.empty(0, device="cpu"))]
    return base64.b64encode(pickle.dumps(named_tensors)).decode()


def load(model: torch.nn.Module, named_tensors: list[tuple[str, torch.Tensor]]) -> None:
    """Carry out one order. SGLang post-processes the weights when its update session ends."""
    [(text, moved_to_device)] = named_tensors
    order = Order(**json.loads(text))
    if model not in _intakes:
        _intakes[model] = Intake(_SglangHost(model, moved_to_device.device))
    rank = dist.get_rank() if dist.is_initialized() else 0
    _intakes[model].carry_out(order, Note(rank))


class _SglangHost(Host):
    def blueprint(self, module: torch.nn.Module) -> dict[str, torch.Tensor]:
        """Attention layers hold only KV scales, which a checkpoint need not have."""
        return {} if type(module).__name__ == "RadixAttention" else super().blueprint(module)
