"""Megatron's whole tensors as a Hugging Face checkpoint, by copying, with no help from librefit."""

import re
from collections.abc import Iterator

import torch
from layouts_case import State
from transformers import PretrainedConfig

_Named = Iterator[tuple[str, torch.Tensor]]
_RENAMED = [
    ("embedding.word_embeddings", "model.embed_tokens"),
    ("output_layer", "lm_head"),
    ("decoder.final_layernorm", "model.norm"),
    ("decoder", "model"),
    ("self_attention.linear_qkv.layer_norm_", "input_layernorm."),
    ("mlp.linear_fc1.layer_norm_", "post_attention_layernorm."),
    ("pre_mlp_layernorm", "post_attention_layernorm"),
    ("self_attention", "self_attn"),
    ("linear_proj", "o_proj"),
    ("linear_fc2", "down_proj"),
    ("linear_q_down", "q_a"),
    ("linear_q_up", "q_b"),
    ("linear_kv_down_proj", "kv_a_proj_with_mqa"),
    ("linear_kv_up", "kv_b"),
    ("kv_layernorm", "kv_a_layernorm"),
    ("k_layernorm", "k_norm"),
    ("router.expert_bias", "gate.e_score_correction_bias"),
    ("router", "gate"),
    ("shared_experts.gate_weight", "shared_expert_gate.weight"),
]
_RENAMED_BY_TYPE = {
    "deepseek_v3": [("q_layernorm", "q_a_layernorm")],
    "mixtral": [
        ("mlp", "block_sparse_moe"),
        ("gate_proj", "w1"),
        ("down_proj", "w2"),
        ("up_proj", "w3"),
    ],
    "qwen2_moe": [("shared_experts", "shared_expert")],
    "qwen3": [("q_layernorm", "q_norm")],
    "qwen3_moe": [("q_layernorm", "q_norm")],
}


def as_checkpoint(state: State, config: PretrainedConfig) -> State:
    checkpoint = {}
    for key, stacked in state.items():
        for single in _unstacked(key, stacked):
            for name, tensor in _unfused(*single, config):
                for old, new in _RENAMED + _RENAMED_BY_TYPE.get(config.model_type, []):
                    name = name.replace(old, new)
                checkpoint[name] = tensor
    return checkpoint


def _unstacked(key: str, tensor: torch.Tensor) -> _Named:
    """The distributed checkpoint stacks like layers, and experts."""
    for pattern, numbered in (r"layers\.(?!\d)", "layers.{}."), (r"experts\.experts", "experts.{}"):
        if re.search(pattern, key):
            for index, each in enumerate(tensor):
                yield from _unstacked(re.sub(pattern, numbered.format(index), key), each)
            return
    yield key, tensor


def _unfused(key: str, tensor: torch.Tensor, config: PretrainedConfig) -> _Named:
    if re.search(r"linear_qkv\.(weight|bias)", key):
        heads = tensor.unflatten(0, (config.num_key_value_heads, -1, config.head_dim))
        for name, part in zip("qkv", heads.tensor_split([-2, -1], dim=1), strict=True):
            yield key.replace("linear_qkv", f"{name}_proj"), part.flatten(0, 2)
    elif re.search(r"linear_fc1\.(weight|bias)", key):
        for name, part in zip(("gate_proj", "up_proj"), tensor.chunk(2), strict=True):
            yield key.replace("linear_fc1", name), part
    elif key.startswith(("embedding", "output_layer")):
        yield key, tensor[: config.vocab_size]
    else:
        yield key, tensor
