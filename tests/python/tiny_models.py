"""Small transformers models whose matrices are not square."""

import torch
import transformers
from helpers import exact, poisoned
from safetensors.torch import load_file

COMMON = {
    "vocab_size": 37,
    "hidden_size": 12,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "pad_token_id": None,
}
EXTRA = {
    "llama": {},
    "mixtral": {"num_local_experts": 3},
    "qwen3_moe": {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 10},
    "gpt_oss": {"num_local_experts": 3, "num_experts_per_tok": 2},
}


def make_model(model_type, seed, **options):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **COMMON, **EXTRA[model_type], **options)
    return randomized(transformers.AutoModelForCausalLM.from_config(config))


def randomized(model):
    for parameter in model.parameters():
        parameter.data.normal_()
    return model


def saved(model, folder):
    """The checkpoint that transformers itself writes."""
    model.save_pretrained(folder)
    return load_file(folder / "model.safetensors")


def blank_like(tensors):
    return {name: poisoned(tensor.shape, tensor.dtype) for name, tensor in tensors.items()}


def same(tensors, expected):
    return tensors.keys() == expected.keys() and all(
        exact(tensors[n], expected[n]) for n in tensors
    )
