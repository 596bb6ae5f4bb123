"""NeMo RL's DTensor policy, colocated with vLLM, with its refit and offload replaced."""
# mypy: disable-error-code="import-not-found, import-untyped, misc"

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from nemo_rl.weight_sync.interfaces import WeightSynchronizer

from librefit._errors import PeerError, UsageError
from librefit.engines._control import Seats
from librefit.frameworks._colocation import Colocation, ask, metrics
from librefit.vllm._api import LlmApi


class WorkerMixin:
    """Goes before the DTensor policy worker among a class's bases."""

    model: torch.nn.Module
    optimizer: object
    cpu_offload: bool

    @functools.cached_property
    def _colocation(self) -> Colocation:
        if self.cpu_offload:
            raise UsageError("librefit needs dtensor_cfg.cpu_offload=false")
        if getattr(self.model, "state_dict_adapter", None):
            raise UsageError("this model has Automodel's own layout; librefit needs transformers'")
        return Colocation(self.model, self.optimizer)

    def move_to_device(self, model: torch.nn.Module, device: str | torch.device) -> torch.nn.Module:
        self._colocation.move(away=str(device) == "cpu", model=True, optimizer=False)
        return model

    def move_optimizer_to_device(self, device: str | torch.device) -> None:
        self._colocation.move(away=str(device) == "cpu", model=False, optimizer=True)

    def save_checkpoint(self, *arguments: Any, **options: Any) -> None:
        with self._colocation.resident():
            super().save_checkpoint(*arguments, **options)

    def load_checkpoint(self, *arguments: Any, **options: Any) -> None:
        # The constructor loads too, perhaps before there is an optimizer to offload.
        started = "_colocation" in vars(self)
        with self._colocation.resident() if started else contextlib.nullcontext():
            super().load_checkpoint(*arguments, **options)

    def librefit_connect(self, leaders: list[Any]) -> None:
        self._colocation.connect([_Replica(index, actor) for index, actor in enumerate(leaders)])

    def librefit_refit(self) -> dict[str, float]:
        return metrics(self._colocation.refit())

    def librefit_close(self) -> None:
        self._colocation.close()


class Synchronizer(WeightSynchronizer):
    """Assign one to `generation.weight_synchronizer`. The policy's workers need `WorkerMixin`."""

    def __init__(self, policy: Any, generation: Any) -> None:
        config = generation.cfg
        colocated_vllm = config["backend"] == "vllm" and config["colocated"]["enabled"]
        if not colocated_vllm or config["vllm_cfg"]["async_engine"]:
            raise UsageError("librefit needs colocated vLLM generation, with async_engine=false")
        self._policy, self._generation = policy, generation
        self._stale = True
        self._connected = False

    @property
    def is_stale(self) -> bool:
        return self._stale

    def init_communicator(self) -> None:
        group = self._generation.worker_group
        leaders = [group.workers[index] for index in group.dp_leader_worker_indices]
        self._policy.run_all_workers_single_data("librefit_connect", leaders=leaders)
        self._connected = True

    def sync_weights(self, *, timer: Any = None, kv_scales: object = None) -> dict[str, float]:
        """After a failure the KV cache stays asleep, so nothing is generated from torn weights."""
        if kv_scales is not None:
            raise UsageError("librefit does not send the scales of an fp8 KV cache")
        if not self._connected:
            self.init_communicator()
        self._stale = True
        self._policy.offload_before_refit()
        self._wake("weights")
        label = "prepare_for_generation/transfer_and_update_weights"
        with contextlib.nullcontext() if timer is None else timer.time(label):
            figures: dict[str, float] = self._policy.run_all_workers_single_data("librefit_refit")[
                0
            ]
        self._policy.offload_after_refit()
        self._wake("kv_cache")
        self._stale = False
        return figures

    def _wake(self, tag: str) -> None:
        if not self._generation.prepare_for_generation(tags=[tag]):
            raise PeerError(f"the generation workers could not wake their {tag}")

    def shutdown(self) -> None:
        if self._connected:
            self._policy.run_all_workers_single_data("librefit_close")
        self._connected = False


class _Replica:
    """A generation worker's `LLM`. The worker has no methods for this, so functions are sent."""

    def __init__(self, index: int, actor: Any) -> None:
        self.label = f"generation replica {index}"
        self._actor = actor

    def _run(self, call: Callable[[LlmApi], Any]) -> Any:
        return ask(self._actor.__ray_call__, lambda worker: call(LlmApi(worker.llm)))

    def seats(self) -> Seats:
        return Seats(*self._run(LlmApi.seats))

    def connect(self, info: dict[str, Any]) -> None:
        self._run(lambda llm: llm.connect(info))

    def start_update(self) -> None:
        self._run(LlmApi.start_update)

    def update(self, info: dict[str, Any]) -> None:
        self._run(lambda llm: llm.update(info))

    def finish_update(self, version: str | None) -> None:
        self._run(lambda llm: llm.finish_update(version))
        if version is not None and not self._run(LlmApi.clear_caches):
            raise PeerError(f"{self.label} has the new weights, but could not clear its caches")
