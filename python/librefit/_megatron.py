"""A Megatron-Core GPT or MoE model as views of the Hugging Face checkpoint's tensors."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from librefit import _wrappers
from librefit._errors import UsageError
from librefit._megatron_names import MODEL_TYPES, VOCABULARY, Cut, Names
from librefit._modules import merge_stages, tensors_of
from librefit._shards import USE_A_STREAM, Adapted, Part, Shard, chunk

# Options under which the checkpoint's tensors are not the views that are cut here.
_REFUSED_OPTIONS = (
    "attention_output_gate",
    "fp4_param",
    "fp8_param",
    "layernorm_zero_centered_gamma",
    "moe_mlp_glu_interleave_size",
    "moe_shared_expert_glu_interleave_size",
    "rotary_interleaved",
)
_LAYER = re.compile(r"decoder\.layers\.(\d+)\.(.*)")
_SEQUENTIAL_EXPERT = re.compile(r"mlp\.experts\.local_experts\.(?P<index>\d+)\.(?P<rest>.*)")
_GROUPED_EXPERT = re.compile(r"mlp\.experts\.(?P<rest>linear_fc\d\.(?:weight|bias))(?P<index>\d+)")


def from_megatron(
    model: torch.nn.Module | Sequence[torch.nn.Module], hf_config: Any
) -> Callable[[], Adapted]:
    """Return a source for a `GPTModel`, or for the list of this rank's virtual pipeline stages.

    `hf_config` is the transformers config of the same model. It gives the checkpoint's names and
    the size of the vocabulary without padding.
    """
    modules = model if isinstance(model, Sequence) else [model]
    stages = [_Stage(module) for module in modules]
    if not stages:
        raise UsageError("the list of Megatron-Core models is empty")
    _check_configs(stages[0].gpt.config, hf_config)
    divide = _Divider(stages[0].gpt, hf_config)

    def source() -> Adapted:
        for stage in stages:
            stage.finish_gather()
        return Adapted(merge_stages(stage.tensors() for stage in stages), divide)

    return source


def _check_configs(config: Any, hf_config: Any) -> None:
    model_type = getattr(hf_config, "model_type", None)
    if model_type not in MODEL_TYPES:
        raise UsageError(
            f"hf_config has the model type {model_type!r}, but views are known only for "
            f"{', '.join(MODEL_TYPES)}; {USE_A_STREAM}"
        )
    for option in _REFUSED_OPTIONS:
        if getattr(config, option, None):
            raise UsageError(
                f"with {option} the checkpoint is not a view of the model; {USE_A_STREAM}"
            )
    # Other head counts could give the same shapes, and so go unnoticed.
    if config.num_attention_heads != hf_config.num_attention_heads:
        raise UsageError(
            f"the model has {config.num_attention_heads} attention heads, "
            f"but hf_config has {hf_config.num_attention_heads}"
        )


class _Stage:
    """One `GPTModel`, whose tensors get the whole model's layer and expert numbers."""

    def __init__(self, module: torch.nn.Module) -> None:
        layers = _wrappers.layers(module) if isinstance(module, torch.nn.Module) else [module]
        self.gpt: Any = layers[-1]
        if not all(hasattr(self.gpt, name) for name in ("config", "decoder", "pg_collection")):
            raise UsageError(f"expected a Megatron-Core GPTModel, not {type(self.gpt).__name__}")
        self._wrappers: list[Any] = layers[:-1]
        self._renumbered = functools.cache(self._renumber)

    def finish_gather(self) -> None:
        """With overlap_param_gather, other ranks' steps arrive only in the next forward pass."""
        for wrapper in self._wrappers:
            if getattr(getattr(wrapper, "ddp_config", None), "overlap_param_gather", False):
                wrapper.start_param_sync(force_sync=True)

    def tensors(self) -> dict[str, torch.Tensor]:
        return {self._renumbered(name): tensor for name, tensor in tensors_of(self.gpt).items()}

    def _renumber(self, name: str) -> str:
        if not (match := _LAYER.fullmatch(name)):
            return name
        layer, name = self.gpt.decoder.layers[int(match[1])], match[2]
        if expert := _SEQUENTIAL_EXPERT.fullmatch(name) or _GROUPED_EXPERT.fullmatch(name):
            number = layer.mlp.local_expert_indices[int(expert["index"])]
            name = f"mlp.experts.{number}.{expert['rest']}"
        return f"decoder.layers.{layer.layer_number - 1}.{name}"


class _Divider:
    """Places each tensor among its tensor-parallel peers, and divides the whole that they make."""

    def __init__(self, gpt: Any, hf_config: Any) -> None:
        self._config, self._groups = gpt.config, gpt.pg_collection
        self._vocabulary: int = hf_config.vocab_size
        self._names = Names(
            hf_config.model_type,
            tied=gpt.share_embeddings_and_output_weights,
            latent=gpt.config.multi_latent_attention,
        )

    def __call__(self, shards: Mapping[str, Shard]) -> Iterator[tuple[Shard, Part]]:
        for name, given in shards.items():
            if tuple(given.local.shape) != given.shape:
                raise UsageError(f"'{name}' is sharded by FSDP as well; {USE_A_STREAM}")
            cut, targets = self._names.find(name)
            shard = self._place(name, given.local, cut)
            yield from ((shard, part) for part in self._parts(shard.shape, cut, targets))

    def _place(self, name: str, local: torch.Tensor, cut: Cut) -> Shard:
        whole = Shard.whole(local)
        dim = 1 if cut is Cut.COLUMNS else 0
        if cut is Cut.NONE or dim >= local.ndim or self._is_whole_latent(name, local, cut):
            return whole
        group = self._groups.expt_tp if ".mlp.experts." in name else self._groups.tp
        shape, runs = list(whole.shape), list(whole.runs)
        shape[dim] *= group.size()
        halves = 2 if cut is Cut.GATE_UP else 1
        runs[dim] = chunk([range(shape[dim])], group.rank(), group.size(), halves)
        return Shard(local, tuple(shape), runs)

    def _is_whole_latent(self, name: str, local: torch.Tensor, cut: Cut) -> bool:
        """Transformer Engine repeats these on each rank; Megatron's own layers split them."""
        if cut is not Cut.LATENT:
            return False
        config = self._config
        keys = config.kv_lora_rank + config.qk_pos_emb_head_dim
        return bool(len(local) == (config.q_lora_rank if "linear_q_down" in name else keys))

    def _parts(self, shape: tuple[int, ...], cut: Cut, targets: Sequence[str]) -> list[Part]:
        if cut is Cut.QKV:
            config = self._config
            groups, head = config.num_query_groups, config.kv_channels
            queries = config.num_attention_heads // groups * head
            return _interleaved(shape, targets, (queries, head, head), groups)
        if cut is Cut.GATE_UP:
            return _interleaved(shape, targets, (shape[0] // 2,) * 2)
        rows = self._vocabulary if targets[0] in VOCABULARY else shape[0]
        return [part for name in targets for part in _interleaved(shape, [name], [rows])]


def _interleaved(
    shape: tuple[int, ...], names: Sequence[str], heights: Sequence[int], groups: int = 1
) -> list[Part]:
    """Return the parts of a tensor whose rows go by group, each with `heights` rows of `names`."""
    rest, row, parts = shape[1:], 0, []
    for group in range(groups):
        for name, height in zip(names, heights, strict=True):
            box = [range(row, row + height), *map(range, rest)]
            offset = (group * height, *(0 for _ in rest))
            parts.append(Part(name, (groups * height, *rest), offset, box, range(len(shape))))
            row += height
    return parts
