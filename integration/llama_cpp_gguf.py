"""Writing a Hugging Face model's weights as GGUF.

conda-forge's llama.cpp has no converter. This one shares nothing with the shim: it takes its names
from the `gguf` package, and the refit cases check its output against transformers.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import gguf
import numpy as np
import torch
from transformers import AutoConfig, PretrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

Weights = Mapping[str, torch.Tensor]

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mixtral": gguf.MODEL_ARCH.LLAMA,
    "gemma": gguf.MODEL_ARCH.GEMMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen2_moe": gguf.MODEL_ARCH.QWEN2MOE,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
}
_TYPES = {
    torch.float32: gguf.GGMLQuantizationType.F32,
    torch.float16: gguf.GGMLQuantizationType.F16,
    torch.bfloat16: gguf.GGMLQuantizationType.BF16,
}


def write_gguf(checkpoint: Path, weights: Weights, dtype: torch.dtype, path: Path) -> Path:
    """Take the settings and the vocabulary from `checkpoint`, and the values from `weights`."""
    config = AutoConfig.from_pretrained(checkpoint)
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[_ARCHITECTURES[config.model_type]])
    _add_settings(writer, config)
    _add_vocabulary(writer, checkpoint, config)
    for name, tensor in gguf_tensors(config, weights, dtype):
        writer.add_tensor(name, as_bytes(tensor), raw_dtype=_TYPES[tensor.dtype])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def as_bytes(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().contiguous().view(torch.uint8).numpy()


def gguf_tensors(
    config: PretrainedConfig, weights: Weights, dtype: torch.dtype
) -> Iterator[tuple[str, torch.Tensor]]:
    architecture = _ARCHITECTURES[config.model_type]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, tensor in _unfuse(weights):
        if name == "lm_head.weight" and config.tie_word_embeddings:
            continue
        if architecture == gguf.MODEL_ARCH.LLAMA and (".q_proj." in name or ".k_proj." in name):
            halves = tensor.unflatten(0, (-1, 2, _head_size(config) // 2))
            tensor = halves.transpose(1, 2).flatten(0, 2)
        gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        stays_f32 = tensor.ndim == 1 or "ffn_gate_inp" in gguf_name
        yield gguf_name, tensor.to(torch.float32 if stays_f32 else dtype)
    if config.rope_parameters["rope_type"] == "llama3":
        yield "rope_freqs.weight", _rope_factors(config)


def _unfuse(weights: Weights) -> Iterator[tuple[str, torch.Tensor]]:
    for name, tensor in weights.items():
        if name.endswith("experts.gate_up_proj"):
            gate, up = tensor.chunk(2, dim=1)
            yield name.replace("gate_up_proj", "gate_proj.weight"), gate
            yield name.replace("gate_up_proj", "up_proj.weight"), up
        else:
            yield (f"{name}.weight" if name.endswith("experts.down_proj") else name), tensor


def _head_size(config: PretrainedConfig) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _rope_factors(config: PretrainedConfig) -> torch.Tensor:
    size = _head_size(config)
    unscaled = config.rope_parameters["rope_theta"] ** (-torch.arange(0, size, 2) / size)
    return unscaled / ROPE_INIT_FUNCTIONS["llama3"](config)[0]


def _add_settings(writer: gguf.GGUFWriter, config: PretrainedConfig) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    optional = {
        "num_experts": writer.add_expert_count,
        "num_experts_per_tok": writer.add_expert_used_count,
        "moe_intermediate_size": writer.add_expert_feed_forward_length,
        "shared_expert_intermediate_size": writer.add_expert_shared_feed_forward_length,
    }
    for name, add in optional.items():
        if hasattr(config, name):
            add(getattr(config, name))


def _add_vocabulary(writer: gguf.GGUFWriter, checkpoint: Path, config: PretrainedConfig) -> None:
    """Prompts are sent as token ids, so all that matters is that each token is printable."""
    tokenizer = checkpoint / "tokenizer.json"
    if tokenizer.exists():
        model = json.loads(tokenizer.read_text())["model"]
        tokens = sorted(model["vocab"], key=model["vocab"].get)
        merges = [each if isinstance(each, str) else " ".join(each) for each in model["merges"]]
    else:
        tokens, merges = [f"t{token}" for token in range(config.vocab_size)], ["t 0"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
