"""A small model, and the ways that the cases lay it out."""

from dataclasses import replace

import torch
from backends import BACKEND, gpu, gpu_count
from parts import Part, on

SMALL_BUCKET = 64 << 10

# The rows divide unevenly among four ranks, and some shards of "tiny" are empty.
MODEL = [
    Part("embed", (1030, 192)),
    Part("experts", (6, 50, 72)),
    Part("norm", (193,), dtype=torch.float32),
    Part("scales", (7, 9), dtype=torch.float8_e4m3fn),
    Part("tiny", (2, 7), dtype=torch.int64),
]
MODEL_BYTES = sum(part.nbytes for part in MODEL)

NO_NCCL = {"REFIT_NCCL": "/nonexistent/libnccl.so.2"}


def row_shards(index, count, device):
    """As FSDP holds the model, with f32 in place of bf16."""
    master = {torch.bfloat16: torch.float32}
    widened = (replace(part, dtype=master.get(part.dtype, part.dtype)) for part in MODEL)
    return [part.shard(0, index, count, gpu=device) for part in widened]


def column_shards(index, count, device):
    """As a tensor-parallel engine holds what `row_shards` sends."""
    return [
        part.shard(-1, index, count, gpu=device, origin=sent.dtype)
        for part, sent in zip(MODEL, row_shards(0, 1, device), strict=True)
    ]


def whole(device, **changes):
    return on(device, MODEL, **changes)


def trainer_environment(index, count):
    """Ranks that fold onto one card can use NCCL only if they seem to be on different hosts."""
    if gpu_count() >= count:
        return {}
    return {"NCCL_HOSTID": f"rank{index}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def without_peer_access():
    """The double really has none. Elsewhere a receiver is told to act as if it had none."""
    if BACKEND == "double" and gpu_count() > 1:
        return {"DOUBLE_PEER_ACCESS": "0"}
    return {"REFIT_PEER_ACCESS": "0"}


def add_trainer_rank(job, index, count, environment=(), place=gpu, **options):
    return job.sender(
        row_shards(index, count, place(index)),
        trainer_environment(index, count) | dict(environment),
        rank=index,
        world_size=count,
        **{"bucket_bytes": SMALL_BUCKET, **options},
    )


def add_engine_rank(job, index, count, environment=(), place=gpu, **options):
    parts = column_shards(index, count, place(index))
    return job.receiver(parts, dict(environment), rank=index, world_size=count, **options)
