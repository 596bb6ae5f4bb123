"""What each layout hands to the script that refits from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch.distributed.tensor import DTensor
from transformers import AutoConfig, PretrainedConfig

State = dict[str, torch.Tensor]
PROMPT = torch.tensor([[3, 36, 0, 17, 21, 8]])

# No matrix is square, and the vocabulary divides by no number of ranks.
_SIZES = {
    "vocab_size": 37,
    "hidden_size": 24,
    "intermediate_size": 44,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
    "tie_word_embeddings": False,
}


def small_config(model_type: str, **options: object) -> PretrainedConfig:
    return AutoConfig.for_model(model_type, **_SIZES | options)


@dataclass
class Case:
    """One rank's share of a trainer. Every rank calls each of the functions."""

    config: PretrainedConfig
    source: object
    step: Callable[[], None]
    full_state: Callable[[], State]
    """The library's own, under the checkpoint's names. Only rank 0's result is used."""
    stream: Callable[[], Iterator[tuple[str, torch.Tensor]]] | None = None
    logits: Callable[[], torch.Tensor] | None = None
    """The trainer's answer to PROMPT, where its layout differs from transformers'."""


@torch.no_grad()
def nudge(*modules: torch.nn.Module) -> None:
    """Change every trainable element, and replicas alike."""
    for parameter in (p for module in modules for p in module.parameters() if p.requires_grad):
        local = parameter.to_local() if isinstance(parameter, DTensor) else parameter
        local.mul_(0.9).add_(0.01)
