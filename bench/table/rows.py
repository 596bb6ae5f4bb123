"""What the table holds."""

import itertools
from dataclasses import dataclass, replace

import torch
from torch import bfloat16, float32

from bench.models import QWEN2_5_0_5B, QWEN3_30B_A3B, Decoder, Stack
from bench.workloads import TRAINING, Workload

FLOATS = {"f64": torch.float64, "f32": float32, "f16": torch.float16, "bf16": bfloat16}
LARGE_BYTES = 100_000_000

IN_C = {"c-direct": "direct", "c-bucket": "bucket"}
DIRECT = ("direct", "c-direct")
PEERS = ("mapped", "snapshot", "gather", "broadcast", "safetensors", "tensor-by-tensor")
USUAL = ("direct", "bucket", "mapped", "snapshot")


@dataclass(frozen=True)
class Row:
    name: str
    workload: Workload
    methods: tuple[str, ...] = USUAL
    """Ours and the peers'. The row is ranked by the first."""
    limit: str = "copy"
    bound: float = 1.5
    """In a large row, the most that the direct or network route may take, over the limit."""
    rounds: int = 5
    host_only: bool = False
    gpus: int = 0
    latency: bool = False
    """It has the targets for a small update, and for CPU time between updates."""
    note: str = ""

    @property
    def is_large(self) -> bool:
        return max(self.workload.source_bytes, self.workload.destination_bytes) > LARGE_BYTES

    @property
    def ours(self) -> list[str]:
        return [method for method in self.methods if method not in PEERS]

    def rivals(self, method: str) -> list[str]:
        """`mapped` needs shared sources, so only the direct route is held to it."""
        peers = [peer for peer in self.methods if peer in PEERS]
        return [peer for peer in peers if peer != "mapped" or method in DIRECT]


_MOE = QWEN3_30B_A3B.scaled(1 / 64)
_WIDE = Decoder(layers=2, hidden=2048, queries=2048, keys=512, ffn=8192, vocabulary=8000, tied=True)
_SQUARES = Stack(16, 2816, 2816)
_ODD = Stack(128, 1021, 1023, dimension=1)
_WITH_GATHER = (*USUAL, "gather")
_WITH_C = (*USUAL, *IN_C)
_NO_GATHER = "`gather` is left out: its collective for each tensor takes seconds in all."


def _headlines() -> list[Row]:
    sharded = Workload(QWEN2_5_0_5B, float32, trainers=2, engines=2)
    return [
        Row("dense-1to1", Workload(QWEN2_5_0_5B), _WITH_GATHER, bound=1.1, rounds=7),
        Row("dense-2to2", sharded, _WITH_GATHER, bound=1.1, rounds=7),
        Row("moe-2to2", Workload(_MOE, trainers=2, engines=2), rounds=7, note=_NO_GATHER),
    ]


def _sizes() -> list[Row]:
    crowded = "`bucket`, `mapped`, `snapshot` and `gather` are left out: each needs more memory."
    return [
        Row("latency", Workload(Stack(10, 16, 64)), (*IN_C, *USUAL), rounds=41, latency=True),
        Row("size-1MB", Workload(Stack(10, 50, 1024)), _WITH_GATHER, rounds=21),
        Row("size-32MB", Workload(Stack(32, 512, 1024)), _WITH_GATHER, rounds=15),
        Row("size-256MB", Workload(Stack(10, 3200, 4096)), (*_WITH_C, "gather"), bound=1.1),
        Row(
            "size-8GB",
            Workload(Stack(64, 15_260, 4096)),
            ("direct",),
            bound=1.1,
            rounds=3,
            note=crowded,
        ),
    ]


def _counts() -> list[Row]:
    many = Workload(Stack(20_000, 25, 256))
    return [
        Row("tensors-1k", Workload(Stack(1000, 500, 256))),
        Row("tensors-20k", many),
        Row("tensors-20k-modules", replace(many, modules=True)),
        Row("tensors-100k", Workload(Stack(100_000, 5, 256)), _WITH_C, rounds=3),
    ]


def _layouts() -> list[Row]:
    return [
        Row("short-rows-128B", Workload(Stack(128, 8000, 128, dimension=1), engines=2)),
        Row("short-rows-1KB", Workload(Stack(128, 1000, 1024, dimension=1), engines=2)),
        Row("odd-alignment", Workload(_ODD, skew=1)),
        Row(
            "odd-alignment-2to2",
            Workload(_ODD.scaled(2 / 3), float32, trainers=2, engines=2, skew=1),
        ),
        Row("transposed", Workload(_SQUARES, transposed=True), bound=2.5),
        Row(
            "transposed-cast", Workload(Stack(20, 2048, 2048), float32, transposed=True), bound=2.5
        ),
    ]


def _cast(origin: str, target: str) -> Row:
    """The source and the destination average 256 MB."""
    types = FLOATS[origin], FLOATS[target]
    rows = 7800 // sum(dtype.itemsize for dtype in types)
    return Row(f"cast-{origin}-{target}", Workload(Stack(32, rows, 2048), *types))


def _ranks(trainers: int, engines: int) -> Row:
    return Row(
        f"ranks-{trainers}to{engines}",
        Workload(_WIDE, trainers=trainers, engines=engines),
        _WITH_GATHER,
    )


def _network(ranks: int) -> Row:
    workload = Workload(_WIDE, trainers=ranks, engines=ranks)
    note = "The limit is bare ZeroMQ with the same encryption. `broadcast` is not encrypted."
    methods = ("network", "broadcast")
    return Row(
        f"network-{ranks}to{ranks}",
        workload,
        methods,
        "wire",
        bound=1 / 0.8,
        host_only=True,
        note=note,
    )


def _features() -> list[Row]:
    single, sharded = Workload(_WIDE), Workload(_WIDE, trainers=2, engines=2)
    rereads = "The limit leaves out reading both sides again. No peer verifies."
    on_disk = (
        "Offload and restore of these params, their gradients and AdamW's moments: four times the "
        "size. The limit is one plain write and flush, and one read."
    )
    return [
        Row("stream", single, ("stream", "gather")),
        Row("delivery", single, ("delivery", "delivery-direct", "gather")),
        Row("verify", single, ("verify",), note=rereads),
        Row("checkpoint", single, ("command", "safetensors"), host_only=True),
        Row(
            "offload",
            replace(TRAINING.scaled(1 / 16), engine_dtype=float32),
            ("offload", "tensor-by-tensor"),
            "link",
            rounds=3,
            note=on_disk,
        ),
        Row("nccl-2to2", sharded, ("nccl", "gather"), gpus=2),
    ]


ROWS = [
    *_headlines(),
    *_sizes(),
    *_counts(),
    *_layouts(),
    *itertools.starmap(_cast, itertools.permutations(FLOATS, 2)),
    *itertools.starmap(_ranks, [(2, 2), (1, 4), (4, 1), (8, 8)]),
    *map(_network, (1, 2)),
    *_features(),
]
HEADLINES = [row.name for row in _headlines()]
