"""Layouts that PyTorch, transformers and PEFT make."""

import copy
from functools import partial
from pathlib import Path

import librefit
import peft
import torch
import torch.distributed as dist
from layouts_case import Case, State, nudge, small_config
from safetensors.torch import load_file
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DeviceMesh, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.distributed import DistributedConfig

EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 10}


def randomized(model: torch.nn.Module) -> torch.nn.Module:
    for parameter in model.parameters():
        parameter.data.normal_()
    return model


def random_model(model_type: str = "llama", **options: object) -> PreTrainedModel:
    return randomized(AutoModelForCausalLM.from_config(small_config(model_type, **options)))


def shard_layers(model: torch.nn.Module, mesh: DeviceMesh | None = None) -> None:
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)


def gathered(model: torch.nn.Module) -> State:
    return get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))


def plain_case(model: torch.nn.Module, config: object) -> Case:
    return Case(config, model, partial(nudge, model), partial(gathered, model))


def fsdp2_with_tp(_: Path) -> Case:
    model = random_model(intermediate_size=23)
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    plan = {"model.embed_tokens": RowwiseParallel(), "lm_head": ColwiseParallel()}
    for names, style in (("[qkvgu]*", ColwiseParallel()), ("[od]*", RowwiseParallel())):
        plan[f"model.layers.*.*.{names}_proj"] = style
    shard_layers(parallelize_module(model, mesh["tp"], plan), mesh["dp"])
    assert "_StridedShard" in repr(model.model.layers[0].mlp.up_proj.weight.placements)
    return plain_case(model, model.config)


def hsdp(_: Path) -> Case:
    model = random_model(tie_word_embeddings=True)
    shard_layers(model, init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard")))
    return plain_case(model, model.config)


def wrapped(_: Path) -> Case:
    model = random_model()
    layers = model.model.layers
    layers[1] = torch.compile(checkpoint_wrapper(layers[1]))
    return plain_case(torch.compile(torch.nn.parallel.DistributedDataParallel(model)), model.config)


def pipeline(_: Path) -> Case:
    """Rank 0 holds nothing, ranks 1 and 2 shard the middle, and rank 3 holds both ends."""
    model, middle = random_model(), DeviceMesh("cpu", [1, 2])
    rank = dist.get_rank()
    if rank == 3:
        stages = [stage_of(model, "embed_tokens", "layers.0"), stage_of(model, "norm.", "lm_head")]
    elif rank > 0:
        stages = [fully_shard(stage_of(model, "layers.1", "layers.2", "layers.3"), mesh=middle)]
    else:
        stages = []

    def full_state() -> State:
        states = [None] * dist.get_world_size()
        dist.all_gather_object(states, [gathered(stage) for stage in stages])
        return {name: t for held in states for state in held for name, t in state.items()}

    return Case(model.config, stages, partial(nudge, *stages), full_state)


def stage_of(model: PreTrainedModel, *kept: str) -> PreTrainedModel:
    """Split as torch.distributed.pipelining advises: by deleting the other stages' modules."""
    stage = copy.deepcopy(model)
    for name, _ in list(stage.named_parameters()):
        if not name.removeprefix("model.").startswith(kept):
            stage.get_submodule(name.rpartition(".")[0]).weight = None
    return stage


def loaded_by_transformers(
    folder: Path, model_type: str, options: dict[str, object], **sizes: int
) -> Case:
    whole = random_model(model_type, **options)
    whole.save_pretrained(folder)
    dist.barrier()
    config = DistributedConfig(**sizes)
    model = AutoModelForCausalLM.from_pretrained(folder, distributed_config=config)

    def step() -> None:
        nudge(model, whole)

    # The twin that was never sharded also covers pipelines, which transformers cannot gather.
    source = librefit.from_transformers(model)
    return Case(whole.config, source, step, partial(saved, whole, folder / "saved"))


def saved(model: PreTrainedModel, folder: Path) -> State:
    model.save_pretrained(folder)
    return load_file(folder / "model.safetensors") if dist.get_rank() == 0 else {}


def lora(folder: Path, model_type: str, options: dict[str, object], **targets: object) -> Case:
    config = peft.LoraConfig(r=3, lora_alpha=7, **targets)
    model = randomized(peft.get_peft_model(random_model(model_type, **options), config))
    twin = copy.deepcopy(model)
    shard_layers(model.get_base_model())

    def full_state() -> State:
        state = gathered(model)
        frozen = (name for name, p in twin.named_parameters() if not p.requires_grad)
        assert all(torch.equal(state[n], twin.get_parameter(n)) for n in frozen), "the base changed"
        merged = copy.deepcopy(twin)
        merged.load_state_dict(state)
        return saved(merged.merge_and_unload(), folder)

    stream = partial(librefit.merged_lora, model)
    return Case(model.get_base_model().config, None, partial(nudge, model), full_state, stream)


def _transformers(model_type: str, options: dict[str, object], **sizes: int) -> partial[Case]:
    return partial(loaded_by_transformers, model_type=model_type, options=options, **sizes)


_EVEN = {"vocab_size": 38}  # transformers' tensor parallelism needs it
CASES = {
    "fsdp2-tp": fsdp2_with_tp,
    "hsdp": hsdp,
    "wrapped": wrapped,
    "pipeline": pipeline,
    "transformers-pp": _transformers("qwen2", {"tie_word_embeddings": True}, pp_size=4),
    "experts-fsdp2": _transformers("mixtral", {"num_local_experts": 7}, fsdp_size=4),
    "experts-ep-fsdp2": _transformers("qwen3_moe", EXPERTS, fsdp_size=4, ep_size=2),
    "experts-tp-fsdp2": _transformers("qwen3_moe", EXPERTS | _EVEN, fsdp_size=2, tp_size=2),
    "lora-fsdp2": partial(
        lora,
        model_type="llama",
        options={},
        target_modules="all-linear",
        modules_to_save=["lm_head"],
        use_dora=True,
    ),
    "lora-experts": partial(
        lora,
        model_type="qwen3_moe",
        options=EXPERTS,
        target_modules=["q_proj"],
        target_parameters=["experts.gate_up_proj", "experts.down_proj"],
    ),
}
