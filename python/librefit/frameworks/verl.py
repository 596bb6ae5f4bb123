"""verl's checkpoint engine "librefit", for FSDP2 actors that are colocated with vLLM.

Importing this module registers it.
"""
# mypy: disable-error-code="import-not-found, import-untyped, misc, untyped-decorator"

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from verl.checkpoint_engine import CheckpointEngine, CheckpointEngineRegistry
from verl.utils.device import get_device_name

from librefit._errors import UsageError
from librefit.engines._control import Seats
from librefit.frameworks._colocation import Colocation, ask, metrics


@CheckpointEngineRegistry.register("librefit")
class RefitCheckpointEngine(CheckpointEngine):
    """`options` come from `engine_kwargs.librefit`, and are those of `librefit.vllm.Refitter`."""

    # These make verl wake the engines, and hand over their handles and the training engine.
    is_vllm_native = is_colocated = requires_engine = True

    def __init__(self, bucket_size: int, is_master: bool = False, **options: Any) -> None:
        self._options = options
        self._colocation: Colocation | None = None
        self._servers: list[_Server] = []
        self._connected: list[_Server] | None = None

    def configure_targets(self, server_handles: list[Any], replica_world_sizes: list[int]) -> None:
        pairs = enumerate(zip(server_handles, replica_world_sizes, strict=True))
        self._servers = [_Server(f"replica {index}", *pair) for index, pair in pairs]

    async def send_weights(self, weights: Any, global_steps: int | None = None) -> dict[str, float]:
        """`weights` is the training engine."""
        if self._colocation is None:
            self._colocation = _take_over(weights, self._options)
        if self._connected != self._servers:
            self._colocation.connect(self._servers)
            self._connected = self._servers
        return metrics(self._colocation.refit(global_steps))

    async def receive_weights(self, global_steps: int | None = None) -> None:
        raise UsageError("vLLM's workers receive by themselves; use rollout.name=vllm")

    # The rest of the interface sets up a process group, and none is needed.

    def prepare(self) -> dict[str, Any]:
        return {}

    @classmethod
    def build_topology(cls, *arguments: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, {}

    def init_process_group(self, **arguments: Any) -> None:
        pass

    def finalize(self) -> None:
        pass


@dataclass
class _Server:
    label: str
    actor: Any
    world_size: int

    def seats(self) -> Seats:
        return Seats(self.world_size, self.world_size)

    def connect(self, info: dict[str, Any]) -> None:
        ask(self.actor.init_weight_transfer_engine, info)

    def start_update(self) -> None:
        ask(self.actor.start_weight_update)

    def update(self, info: dict[str, Any]) -> None:
        ask(self.actor.update_weights, info)

    def finish_update(self, version: str | None) -> None:
        ask(self.actor.finish_weight_update, version)


def _take_over(engine: Any, options: dict[str, Any]) -> Colocation:
    """Replace a training engine's offload. verl's registry allows only one class for FSDP2."""
    if engine.engine_config.strategy != "fsdp2" or engine._uses_fsdp2_cpu_offload_policy:
        raise UsageError("librefit needs actor.strategy=fsdp2, with offload_policy=False")
    engine.to(get_device_name())
    engine.colocation = colocation = Colocation(engine.module, engine.optimizer, **options)
    engine.__class__ = type(type(engine).__name__, (_Offloading, type(engine)), {})
    colocation.move(away=True, model=False, optimizer=engine.is_optimizer_offload_enabled)
    return colocation


class _Offloading:
    colocation: Colocation
    _is_offload_param: bool
    _is_offload_optimizer: bool

    def to(
        self, device: str, model: bool = True, optimizer: bool = True, grad: bool = True
    ) -> None:
        self.colocation.move(away=device == "cpu", model=model, optimizer=optimizer)

    def save_checkpoint(self, *arguments: Any, **options: Any) -> None:
        with self._resident():
            super().save_checkpoint(*arguments, **options)

    def load_checkpoint(self, *arguments: Any, **options: Any) -> None:
        with self._resident():
            super().load_checkpoint(*arguments, **options)

    @contextlib.contextmanager
    def _resident(self) -> Iterator[None]:
        """With these flags set, checkpoints would move tensors without going through `to`."""
        flags = self._is_offload_param, self._is_offload_optimizer
        self._is_offload_param = self._is_offload_optimizer = False
        try:
            with self.colocation.resident():
                yield
        finally:
            self._is_offload_param, self._is_offload_optimizer = flags
