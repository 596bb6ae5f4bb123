"""What Megatron-Core needs to run without a GPU. None of it touches how weights are laid out.

Import this before megatron.
"""

import torch

if not hasattr(torch.jit, "script"):  # Megatron-Core 0.16 names it, and then uses torch.compile
    torch.jit.script = torch.compile


def run_on_cpu() -> None:
    from megatron.core.transformer import multi_latent_attention
    from megatron.core.transformer.moe import moe_utils

    torch.cuda.current_device = lambda: "cpu"
    torch.Tensor.cuda = lambda tensor: tensor
    torch.compiler.set_stance("force_eager")
    # These are used even where Transformer Engine is absent.
    moe_utils.te_general_gemm = None
    multi_latent_attention.TELinear = type("Absent", (), {})


class Attention(torch.nn.Module):
    """Megatron's own needs CUDA's random state, and does not take latent attention's shapes."""

    def __init__(self, **_: object) -> None:
        super().__init__()

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: object, **__: object
    ) -> torch.Tensor:
        heads = (each.permute(1, 2, 0, 3) for each in (query, key, value))
        mixed = torch.nn.functional.scaled_dot_product_attention(
            *heads, is_causal=True, enable_gqa=True
        )
        return mixed.permute(2, 0, 1, 3).flatten(2)
