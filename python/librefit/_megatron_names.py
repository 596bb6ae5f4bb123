"""Megatron-Core's names for a model's tensors, and the Hugging Face checkpoint's."""

import enum
import re
from typing import TypeAlias

from librefit._errors import UsageError
from librefit._shards import USE_A_STREAM

MODEL_TYPES = (
    "deepseek_v3",
    "llama",
    "mistral",
    "mixtral",
    "qwen2",
    "qwen2_moe",
    "qwen3",
    "qwen3_moe",
)
VOCABULARY = ("model.embed_tokens.weight", "lm_head.weight")


class Cut(enum.Enum):
    """How tensor parallelism shares a tensor out."""

    NONE = enum.auto()
    ROWS = enum.auto()
    COLUMNS = enum.auto()
    QKV = enum.auto()
    """By rows, which go by query group: its query heads, its key head, its value head."""
    GATE_UP = enum.auto()
    """Each rank has its rows of the gate, then its rows of the up projection."""
    LATENT = enum.auto()
    """By rows or not at all."""


_Rule: TypeAlias = tuple[Cut, list[str]]

# By module within a layer. Transformer Engine keeps a norm inside the linear that follows it.
_LAYER_RULES: dict[str, _Rule] = {
    "input_layernorm": (Cut.NONE, ["input_layernorm"]),
    "self_attention.linear_qkv.layer_norm": (Cut.NONE, ["input_layernorm"]),
    "self_attention.linear_qkv": (Cut.QKV, [f"self_attn.{each}_proj" for each in "qkv"]),
    "self_attention.q_layernorm": (Cut.NONE, ["self_attn.q_norm"]),
    "self_attention.k_layernorm": (Cut.NONE, ["self_attn.k_norm"]),
    "self_attention.linear_proj": (Cut.COLUMNS, ["self_attn.o_proj"]),
    "pre_mlp_layernorm": (Cut.NONE, ["post_attention_layernorm"]),
    "mlp.linear_fc1.layer_norm": (Cut.NONE, ["post_attention_layernorm"]),
}
_LATENT_RULES: dict[str, _Rule] = {
    "self_attention.linear_q_proj": (Cut.ROWS, ["self_attn.q_proj"]),
    "self_attention.linear_q_down_proj": (Cut.LATENT, ["self_attn.q_a_proj"]),
    "self_attention.q_layernorm": (Cut.NONE, ["self_attn.q_a_layernorm"]),
    "self_attention.linear_q_up_proj.layer_norm": (Cut.NONE, ["self_attn.q_a_layernorm"]),
    "self_attention.linear_q_up_proj": (Cut.ROWS, ["self_attn.q_b_proj"]),
    "self_attention.linear_kv_down_proj": (Cut.LATENT, ["self_attn.kv_a_proj_with_mqa"]),
    "self_attention.kv_layernorm": (Cut.NONE, ["self_attn.kv_a_layernorm"]),
    "self_attention.linear_kv_up_proj.layer_norm": (Cut.NONE, ["self_attn.kv_a_layernorm"]),
    "self_attention.linear_kv_up_proj": (Cut.ROWS, ["self_attn.kv_b_proj"]),
}
_IN_LAYER = re.compile(r"decoder\.layers\.(\d+)\.(.*)[._](weight|bias)")
_EXPERT = re.compile(r"(?<=^mlp\.experts\.)\d+")


class Names:
    def __init__(self, model_type: str, *, tied: bool, latent: bool) -> None:
        embedding, head = ([name] for name in VOCABULARY)
        # Tied copies on the first and the last stage go as replicas, each under both names.
        self._outside: dict[str, _Rule] = {
            "embedding.word_embeddings.weight": (Cut.ROWS, embedding + head if tied else embedding),
            "output_layer.weight": (Cut.ROWS, embedding + head if tied else head),
            "decoder.final_layernorm.weight": (Cut.NONE, ["model.norm.weight"]),
        }
        self._in_layer = _LAYER_RULES | (_LATENT_RULES if latent else {}) | _mlp_rules(model_type)

    def find(self, name: str) -> _Rule:
        """Return the cut and the checkpoint's names, for a name with global numbers."""
        if name in self._outside:
            return self._outside[name]
        if match := _IN_LAYER.fullmatch(name):
            layer, module, kind = match.groups()
            if rule := self._in_layer.get(_EXPERT.sub("{expert}", module)):
                expert = "".join(_EXPERT.findall(module))
                targets = (each if "{kind}" in each else each + ".{kind}" for each in rule[1])
                names = (each.format(expert=expert, kind=kind) for each in targets)
                return rule[0], [f"model.layers.{layer}.{each}" for each in names]
        raise UsageError(
            f"'{name}' has no known place in the checkpoint; skip it, or {USE_A_STREAM}"
        )


def _mlp_rules(model_type: str) -> dict[str, _Rule]:
    usual = ("gate_proj", "up_proj", "down_proj")
    moe, projections = (
        ("block_sparse_moe", ("w1", "w3", "w2")) if model_type == "mixtral" else ("mlp", usual)
    )
    shared = "mlp.shared_expert" if model_type == "qwen2_moe" else "mlp.shared_experts"
    rules: dict[str, _Rule] = {
        "mlp.router": (Cut.NONE, [f"{moe}.gate"]),
        "mlp.router.expert": (Cut.NONE, [moe + ".gate.e_score_correction_{kind}"]),
        "mlp.shared_experts.gate": (Cut.NONE, ["mlp.shared_expert_gate"]),
    }
    for theirs, ours, (gate, up, down) in (
        ("mlp", "mlp", usual),
        ("mlp.shared_experts", shared, usual),
        ("mlp.experts.{expert}", moe + ".experts.{expert}", projections),
    ):
        rules[f"{theirs}.linear_fc1"] = Cut.GATE_UP, [f"{ours}.{gate}", f"{ours}.{up}"]
        rules[f"{theirs}.linear_fc2"] = Cut.COLUMNS, [f"{ours}.{down}"]
    return rules
