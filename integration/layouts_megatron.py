"""Layouts that Megatron-Core makes, with its own layers in place of Transformer Engine's."""

import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import librefit
import torch
import torch.distributed as dist
from layouts_case import PROMPT, Case, State, nudge, small_config
from layouts_megatron_cpu import Attention, run_on_cpu
from layouts_megatron_reference import as_checkpoint
from megatron.core import parallel_state
from megatron.core.dist_checkpointing.dict_utils import nested_values
from megatron.core.dist_checkpointing.mapping import ShardedTensor, apply_factories
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec
from megatron.core.transformer import MLATransformerConfig, TransformerConfig
from transformers import PretrainedConfig

PADDED_VOCABULARY = 64  # at TP 4, one rank has real rows and padding, and one only padding


def megatron_config(hf: PretrainedConfig, **options: object) -> TransformerConfig:
    kind = MLATransformerConfig if options.get("multi_latent_attention") else TransformerConfig
    return kind(
        num_layers=hf.num_hidden_layers,
        hidden_size=hf.hidden_size,
        ffn_hidden_size=hf.intermediate_size,
        num_attention_heads=hf.num_attention_heads,
        num_query_groups=hf.num_key_value_heads,
        kv_channels=hf.head_dim,
        normalization="RMSNorm",
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        use_cpu_initialization=True,
        pipeline_dtype=torch.float32,
        **{"add_bias_linear": False, **options},
    )


def build_stages(config: TransformerConfig, tied: bool) -> list[GPTModel]:
    parallel_state.destroy_model_parallel()
    virtual = config.virtual_pipeline_model_parallel_size
    parallel_state.initialize_model_parallel(
        config.tensor_model_parallel_size,
        config.pipeline_model_parallel_size,
        virtual,
        expert_model_parallel_size=config.expert_model_parallel_size,
        expert_tensor_parallel_size=config.expert_tensor_parallel_size,
        create_gloo_process_groups=False,
    )
    return [build_stage(config, tied, index) for index in (range(virtual) if virtual else [None])]


def build_stage(config: TransformerConfig, tied: bool, index: int | None) -> GPTModel:
    spec = get_gpt_decoder_block_spec(config, False, "RMSNorm", vp_stage=index)
    for layer in spec.layer_specs:
        layer.submodules.self_attention.submodules.core_attention = Attention
    return GPTModel(
        config,
        spec,
        PADDED_VOCABULARY,
        max_sequence_length=PROMPT.shape[1],
        pre_process=parallel_state.is_pipeline_first_stage(False, index),
        post_process=parallel_state.is_pipeline_last_stage(False, index),
        share_embeddings_and_output_weights=tied,
        position_embedding_type="rope",
        parallel_output=False,
        vp_stage=index,
    ).eval()


def shards_of(stages: list[GPTModel]) -> Iterator[ShardedTensor]:
    """Where Megatron's own distributed checkpoint would put each of this rank's tensors."""
    for stage in stages:
        state = stage.sharded_state_dict()
        apply_factories(state)
        yield from (each for each in nested_values(state) if isinstance(each, ShardedTensor))


def fill_at_random(stages: list[GPTModel]) -> None:
    """Megatron's own start leaves norms, biases and the experts of different ranks alike."""
    for shard in shards_of(stages):
        generator = torch.Generator().manual_seed(zlib.crc32(shard.key.encode()))
        whole = torch.randn(shard.global_shape, generator=generator) * 0.3 + ("norm" in shard.key)
        shard.data.data.copy_(whole[shard.global_slice()])


def full_state(stages: list[GPTModel]) -> State:
    own = [(s.key, s.global_shape, s.global_slice(), s.data.clone()) for s in shards_of(stages)]
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, [(*place, data.detach()) for *place, data in own])
    state: State = {}
    for key, shape, where, data in (shard for shards in everyone for shard in shards):
        state.setdefault(key, torch.full(shape, torch.nan))[where] = data
    return state


@torch.no_grad()
def forward(stages: list[GPTModel]) -> torch.Tensor:
    group, activations = parallel_state.get_pipeline_model_parallel_group(), [None]
    for stage in stages:
        for turn in range(group.size()):
            if turn == group.rank():
                stage.set_input_tensor(activations[0])
                activations = [stage(PROMPT, torch.arange(PROMPT.shape[1])[None], None)]
            dist.broadcast_object_list(activations, group=group, group_src=turn)
    return activations[0]


def megatron(_: Path, hf: PretrainedConfig, **options: object) -> Case:
    run_on_cpu()
    stages = build_stages(megatron_config(hf, **options), hf.tie_word_embeddings)
    fill_at_random(stages)
    return Case(
        hf,
        librefit.from_megatron(stages, hf),
        partial(nudge, *stages),
        lambda: as_checkpoint(full_state(stages), hf),
        logits=partial(forward, stages),
    )


def deferred_gather(_: Path) -> Case:
    """Each data-parallel rank steps only its own range, as the distributed optimizer does."""
    run_on_cpu()
    hf = small_config("mistral")
    stages = build_stages(megatron_config(hf, tensor_model_parallel_size=2), tied=False)
    fill_at_random(stages)
    overlap = DistributedDataParallelConfig(
        use_distributed_optimizer=True, overlap_grad_reduce=True, overlap_param_gather=True
    )
    model = DistributedDataParallel(stages[0].config, overlap, stages[0])

    def step() -> None:
        group = parallel_state.get_data_parallel_group()
        for bucket in (bucket for buffer in model.buffers for bucket in buffer.buckets):
            bucket.param_data.chunk(group.size())[group.rank()].mul_(0.9)

    def state() -> State:
        model.start_param_sync(force_sync=True)
        return as_checkpoint(full_state(stages), hf)

    return Case(hf, librefit.from_megatron(model, hf), step, state)


def _case(
    model_type: str, hf: dict[str, object], tp: int = 1, pp: int = 1, **more: object
) -> partial[Case]:
    sizes = {"tensor_model_parallel_size": tp, "pipeline_model_parallel_size": pp}
    return partial(megatron, hf=small_config(model_type, **hf), **sizes, **more)


_HF_MOE = {"num_experts_per_tok": 2, "moe_intermediate_size": 10}
_MOE = {"num_moe_experts": 6, "moe_ffn_hidden_size": 10, "expert_model_parallel_size": 2}
_LATENT = {"q_lora_rank": 10, "kv_lora_rank": 6, "v_head_dim": 6}
CASES = {
    # Four ranks share two query groups, so each group is split.
    "megatron-tp": _case(
        "llama", {"attention_bias": True, "mlp_bias": True}, tp=4, add_bias_linear=True
    ),
    "megatron-vpp": _case(
        "qwen2",
        {"tie_word_embeddings": True, "num_key_value_heads": 4},
        tp=2,
        pp=2,
        virtual_pipeline_model_parallel_size=2,
        add_qkv_bias=True,
    ),
    "megatron-uneven-pp": _case(
        "qwen3", {}, tp=2, pp=2, num_layers_in_first_pipeline_stage=1, qk_layernorm=True
    ),
    "megatron-ep-etp": _case(
        "qwen3_moe",
        _HF_MOE | {"num_experts": 6, "norm_topk_prob": True},
        tp=4,
        expert_tensor_parallel_size=2,
        qk_layernorm=True,
        **_MOE,
    ),
    "megatron-ep-pp": _case(
        "mixtral", {"num_local_experts": 6, "intermediate_size": 10}, pp=2, **_MOE
    ),
    "megatron-shared-expert": _case(
        "qwen2_moe",
        _HF_MOE | {"num_experts": 6, "shared_expert_intermediate_size": 18},
        tp=2,
        expert_tensor_parallel_size=1,
        add_qkv_bias=True,
        moe_router_pre_softmax=True,
        moe_shared_expert_intermediate_size=18,
        moe_shared_expert_gate=True,
        **_MOE,
    ),
    "megatron-latent": _case(
        "deepseek_v3",
        _HF_MOE
        | _LATENT
        | {"n_routed_experts": 6, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
        | {"num_key_value_heads": 8, "qk_nope_head_dim": 2, "qk_rope_head_dim": 4},
        tp=2,
        multi_latent_attention=True,
        rope_type="rope",
        qk_layernorm=True,
        qk_head_dim=2,
        qk_pos_emb_head_dim=4,
        moe_layer_freq=[0, 1, 1, 1],
        moe_shared_expert_intermediate_size=10,
        moe_router_score_function="sigmoid",
        moe_router_enable_expert_bias=True,
        moe_router_topk_scaling_factor=2.5,
        **_LATENT,
        **_MOE,
    ),
    "megatron-deferred-gather": deferred_gather,
}
