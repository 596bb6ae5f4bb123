"""The benchmarks' targets at full scale, by device, benchmark and figure."""

from bench.figures import YES, Target

_REPLAYS = {"replays equal the twin's": YES}
_OFFLOAD_MEMORY = {
    "memory released / state": Target(">=", 0.9),
    "size of the copy / state": Target("<=", 1.05),
}

TARGETS: dict[str, dict[str, dict[str, Target]]] = {
    # For an H100.
    "cuda": {
        "llama-bf16": {
            "direct / copy limit": Target("<=", 1.25),
            "faster peer / direct": Target(">=", 2),
            "bucket / copy limit": Target("<=", 3),
            "bucket staging": Target("<=", 512),
        },
        "llama-fp32": {"direct / copy limit": Target("<=", 1.3)},
        "experts": {
            "direct / copy limit": Target("<=", 1.3),
            "faster peer / direct": Target(">=", 10),
        },
        "offload": {
            **_OFFLOAD_MEMORY,
            "offload rate / link": Target(">=", 0.9),
            "restore rate / link": Target(">=", 0.9),
            "tensor by tensor / librefit": Target(">=", 3),
        },
        "cycle": {"faster peer / librefit": Target(">=", 2)},
        "replay": _REPLAYS,
        "activations": {**_REPLAYS, "graph's memory / the twin's": Target("<", 1)},
    },
    "cpu": {
        "offload": {**_OFFLOAD_MEMORY, "round trip rate / link": Target(">=", 0.8)},
        "replay": _REPLAYS,
    },
}
