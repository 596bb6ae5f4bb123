"""The models' shapes, and where a tensor-parallel engine cuts them."""

import math
from dataclasses import dataclass, replace

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Decoder:
    layers: int
    hidden: int
    queries: int
    keys: int
    ffn: int
    vocabulary: int
    experts: int = 0
    tied: bool = False

    def scaled(self, scale: float) -> "Decoder":
        """Return a model with as many tensors, and about `scale` times the bytes."""
        widths = ("hidden", "queries", "keys", "ffn", "vocabulary")
        eighths = {name: round(getattr(self, name) * math.sqrt(scale) / 8) for name in widths}
        return replace(self, **{name: 8 * max(1, count) for name, count in eighths.items()})

    def shortened(self) -> "Decoder":
        """Return a model with the same kinds of tensor, but few of them."""
        return replace(self, layers=1, experts=min(self.experts, 4))

    def cut(self, name: str) -> int | None:
        """Return the dimension that an engine's ranks divide, or None if each holds it whole."""
        if name.endswith(("norm.weight", "mlp.gate.weight")):
            return None
        return 1 if name.endswith(("o_proj.weight", "down_proj.weight")) else 0

    def shapes(self) -> Shapes:
        """Return the checkpoint's tensors under their Hugging Face names."""
        shapes = {"model.embed_tokens": (self.vocabulary, self.hidden)}
        for layer in range(self.layers):
            shapes |= _under(f"model.layers.{layer}", self._attention() | self._feed_forward())
        shapes["model.norm"] = (self.hidden,)
        if not self.tied:
            shapes["lm_head"] = (self.vocabulary, self.hidden)
        return {f"{name}.weight": shape for name, shape in shapes.items()}

    def _attention(self) -> Shapes:
        return {
            "input_layernorm": (self.hidden,),
            "self_attn.q_proj": (self.queries, self.hidden),
            "self_attn.k_proj": (self.keys, self.hidden),
            "self_attn.v_proj": (self.keys, self.hidden),
            "self_attn.o_proj": (self.hidden, self.queries),
            "post_attention_layernorm": (self.hidden,),
        }

    def _feed_forward(self) -> Shapes:
        wide = (self.ffn, self.hidden)
        dense = {"gate_proj": wide, "up_proj": wide, "down_proj": wide[::-1]}
        if not self.experts:
            return _under("mlp", dense)
        shapes = {"mlp.gate": (self.experts, self.hidden)}
        for expert in range(self.experts):
            shapes |= _under(f"mlp.experts.{expert}", dense)
        return shapes


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


@dataclass(frozen=True)
class Stack:
    """Equal matrices. The methods are as `Decoder`'s."""

    count: int
    rows: int
    columns: int
    dimension: int = 0

    def scaled(self, scale: float) -> "Stack":
        return replace(self, rows=math.ceil(self.rows * scale))

    def shortened(self) -> "Stack":
        return replace(self, count=min(self.count, 10))

    def cut(self, name: str) -> int:
        return self.dimension

    def shapes(self) -> Shapes:
        return {f"layers.{index}.weight": (self.rows, self.columns) for index in range(self.count)}


LLAMA_3_8B = Decoder(layers=32, hidden=4096, queries=4096, keys=1024, ffn=14336, vocabulary=128256)
QWEN3_30B_A3B = Decoder(
    layers=48, hidden=2048, queries=4096, keys=512, ffn=768, vocabulary=151936, experts=128
)
QWEN2_5_0_5B = Decoder(
    layers=24, hidden=896, queries=896, keys=128, ffn=4864, vocabulary=151936, tied=True
)
