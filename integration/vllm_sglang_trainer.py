"""The two-rank FSDP2 trainer, and the models, of the vLLM and SGLang scripts."""

import ctypes
import mmap
import multiprocessing
import os
import resource
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import save_file
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, PreTrainedModel

RANKS = 2
PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The vocabulary is not a multiple of 64, so the engines pad it.
_SMALL = {
    "vocab_size": 1030,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
_CONFIGS = {
    "dense": lambda: transformers.Qwen2Config(**_SMALL, tie_word_embeddings=True),
    "moe": lambda: transformers.Qwen3MoeConfig(
        **_SMALL, head_dim=32, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=128
    ),
}

transformers.logging.disable_progress_bar()
_spawner = multiprocessing.get_context("forkserver")
_spawner.set_forkserver_preload(["__main__", __name__])


def checkpoint(model: str, folder: Path) -> Path:
    """Return the pretrained model, or a small random one."""
    if model == "pretrained":
        return Path(snapshot_download(PRETRAINED, allow_patterns=["*.json", "*.safetensors"]))
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(_CONFIGS[model]()).save_pretrained(folder / model)
    return folder / model


def run(job: Callable[..., object], weights: Path, *arguments: object) -> tuple[object, list[int]]:
    """Run `job(model, *arguments)` on each rank. Return rank 0's result, and the exit codes."""
    results = _spawner.SimpleQueue()
    with tempfile.TemporaryDirectory() as store:
        ranks = [
            _spawner.Process(target=_rank, args=(rank, store, results, job, weights, arguments))
            for rank in range(RANKS)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    return None if results.empty() else results.get(), [process.exitcode for process in ranks]


def succeed(job: Callable[..., object], weights: Path, *arguments: object) -> object:
    result, codes = run(job, weights, *arguments)
    assert not any(codes), f"the trainer's ranks ended with {codes}"
    return result


def _rank(rank, store, results, job, weights, arguments) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}/store", rank=rank, world_size=RANKS)
    model = AutoModelForCausalLM.from_pretrained(weights, dtype=torch.float32).train()
    for layer in model.model.layers:
        fully_shard(layer)
    result = job(fully_shard(model), *arguments)
    if rank == 0:
        results.put(result)
    dist.destroy_process_group()


def step(model: PreTrainedModel) -> None:
    """Take a step that changes every weight by more than bf16 rounds away."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=10, foreach=False)
    lesson = torch.randint(1000, (1, 32))
    model(lesson, labels=lesson).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def on_rank_0(action: Callable[[], object]) -> object:
    result = action() if dist.get_rank() == 0 else None
    dist.barrier()
    return result


def save(model: PreTrainedModel, path: Path) -> None:
    """Write a bf16 checkpoint the ordinary way, with no help from librefit."""
    whole = {
        name: shard.detach().bfloat16().full_tensor() for name, shard in model.named_parameters()
    }

    def write() -> None:
        model.config.save_pretrained(path)
        save_file(dict(_by_expert(whole)), path / "model.safetensors")

    on_rank_0(write)


def _by_expert(whole: dict[str, torch.Tensor]):
    """transformers stacks the experts in memory, while checkpoints hold them one by one."""
    for name, tensor in whole.items():
        prefix, _, kind = name.rpartition(".")
        if not prefix.endswith(".experts"):
            yield name, tensor
            continue
        kinds = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
        for index, expert in enumerate(tensor):
            for part, rows in zip(kinds, expert.chunk(len(kinds)), strict=True):
                yield f"{prefix}.{index}.{part}.weight", rows.clone()


def plant_a_fault(model: PreTrainedModel) -> None:
    """Make a page of the last layer unreadable, so that the process dies as it sends that page."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    shard = model.model.layers[-1].self_attn.o_proj.weight.to_local()
    page = -(-shard.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, 0) == 0
