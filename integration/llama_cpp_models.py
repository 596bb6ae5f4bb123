"""The checkpoints that the cases start from."""

from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"

_SMALL = {
    "vocab_size": 301,  # odd, so that the shards differ in size
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": False,
}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 10000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
_FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rope_parameters": _LLAMA3_ROPE},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 32},
    "qwen2_moe": {**_EXPERTS, "shared_expert_intermediate_size": 128},
    "qwen3_moe": {**_EXPERTS, "head_dim": 32, "norm_topk_prob": True},
    "gemma": {"head_dim": 16, "tie_word_embeddings": True},
}

transformers.logging.disable_progress_bar()


def random_model(family: str, seed: int = 0) -> PreTrainedModel:
    """Every weight is random, norms and biases too, and large enough to sway the output."""
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, **_SMALL | _FAMILIES[family])
    )
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, mean=float("norm" in name), std=0.15)
    return model


def checkpoint(model: str, folder: Path) -> Path:
    """`model` is PRETRAINED, or the family of a small random one."""
    if model == PRETRAINED:
        return Path(snapshot_download(model, allow_patterns=["*.json", "*.safetensors", "*.txt"]))
    random_model(model).save_pretrained(folder / model)
    return folder / model


def load(path: Path) -> PreTrainedModel:
    return AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
