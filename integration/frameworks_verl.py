"""verl's CheckpointEngineManager, ActorRolloutRefWorker and FSDPEngine."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import torch
from frameworks_rig import actor, unstarted
from mock_engines import MockLlm
from verl.checkpoint_engine import CheckpointEngineManager, CheckpointEngineRegistry
from verl.workers import engine_workers
from verl.workers.config import CheckpointEngineConfig, FSDPEngineConfig
from verl.workers.engine.fsdp import transformer_impl

CONFIG = CheckpointEngineConfig(
    backend="librefit", custom_backend_module="librefit.frameworks.verl"
)
NEED_CUDA = {
    engine_workers: ["get_torch_device", "set_expandable_segments"],
    transformer_impl: ["load_fsdp_model_to_gpu", "load_fsdp_optimizer"],
}


class Framework:
    def __init__(self, stack: ExitStack, model: torch.nn.Module, optimizer: object, llm: MockLlm):
        for module, names in NEED_CUDA.items():
            for name in names:
                stack.enter_context(patch.object(module, name))
        self._engine = make_engine(model, optimizer)
        group = SimpleNamespace(world_size=1)
        self._manager = CheckpointEngineManager(CONFIG, group, [make_replica(llm)])
        stack.callback(self._manager.close)
        worker = unstarted(
            engine_workers.ActorRolloutRefWorker,
            _rank=torch.distributed.get_rank(),
            actor=SimpleNamespace(engine=self._engine),
            checkpoint_engine=CheckpointEngineRegistry.new("librefit", bucket_size=1 << 20),
        )
        group.update_weights = lambda **options: [worker.update_weights(**options)]
        group.execute_checkpoint_engine = lambda methods, **options: [
            asyncio.to_thread(
                worker.execute_checkpoint_engine, *methods, **{k: v[0] for k, v in options.items()}
            )
        ]
        self._step = 0

    def train(self, step: Callable[[], object]) -> object:
        self._step += 1
        with self._engine.train_mode(disable_auto_offload=self._step == 1):
            return step()

    def refit(self) -> None:
        self._manager.update_weights(global_steps=self._step)

    def save(self, read: Callable[[], object]) -> None:
        self._engine.checkpoint_manager = SimpleNamespace(save_checkpoint=lambda **_: read())
        self._engine.save_checkpoint("unused")

    def close(self) -> None:
        self._engine.colocation.close()


def make_engine(model: torch.nn.Module, optimizer: object) -> object:
    return unstarted(
        transformer_impl.FSDPEngineWithLMHead,
        module=model,
        optimizer=optimizer,
        engine_config=FSDPEngineConfig(strategy="fsdp2"),
        ulysses_parallel_group=None,
        _is_offload_param=True,
        _is_offload_optimizer=True,
        _uses_fsdp2_cpu_offload_policy=False,
    )


def make_replica(llm: MockLlm) -> SimpleNamespace:
    """With the methods of verl's vLLMHttpServer."""
    server = actor(
        wake_up=llm.wake_up,
        init_weight_transfer_engine=lambda info: llm.init_weight_transfer_engine(
            {"init_info": info}
        ),
        start_weight_update=llm.start_weight_update,
        update_weights=lambda info: llm.update_weights({"update_info": info}),
        finish_weight_update=llm.finish_weight_update,
        clear_kv_cache=lambda: llm.reset_prefix_cache(True, True),
        set_global_steps=lambda _: None,
    )
    return SimpleNamespace(
        servers=[server], world_size=1, config=SimpleNamespace(free_cache_engine=True)
    )
