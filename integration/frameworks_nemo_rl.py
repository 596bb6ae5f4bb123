"""NeMo RL's refit_policy_generation, Policy, VllmGeneration and their workers."""

from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import torch
from frameworks_rig import actor, unstarted
from librefit.frameworks.nemo_rl import Synchronizer, WorkerMixin
from mock_engines import MockLlm
from nemo_rl.algorithms.grpo import refit_policy_generation
from nemo_rl.models.generation.vllm.vllm_generation import VllmGeneration
from nemo_rl.models.generation.vllm.vllm_worker import VllmGenerationWorkerImpl
from nemo_rl.models.policy.lm_policy import Policy
from nemo_rl.models.policy.workers.dtensor_policy_worker_v2 import DTensorPolicyWorkerV2Impl
from nemo_rl.utils.timer import Timer

CONFIG = {"backend": "vllm", "colocated": {"enabled": True}, "vllm_cfg": {"async_engine": False}}
NEED_CUDA = ["torch.Tensor.cuda", "torch.cuda.nvtx.range_push", "torch.cuda.nvtx.range_pop"]


class Worker(WorkerMixin, DTensorPolicyWorkerV2Impl):
    pass


class Framework:
    def __init__(self, stack: ExitStack, model: torch.nn.Module, optimizer: object, llm: MockLlm):
        stack.enter_context(patch("ray.get", lambda results: results))
        for name in NEED_CUDA:
            stack.enter_context(patch(name))
        self._worker = unstarted(Worker, model=model, optimizer=optimizer, cpu_offload=False)
        self._policy = unstarted(Policy, worker_group=group_of(self._worker))
        generator = unstarted(VllmGenerationWorkerImpl, llm=llm, cfg=CONFIG)
        self._generation = unstarted(VllmGeneration, cfg=CONFIG, worker_group=group_of(generator))
        self._generation.weight_synchronizer = Synchronizer(self._policy, self._generation)

    def train(self, step: Callable[[], object]) -> object:
        self._policy.prepare_for_training()
        return step()

    def refit(self) -> None:
        refit_policy_generation(self._policy, self._generation, True, timer=Timer())

    def save(self, read: Callable[[], object]) -> None:
        manager = SimpleNamespace(save_checkpoint=lambda **_: read())
        unused = dict.fromkeys(["scheduler", "lora_enabled", "peft_config"])
        vars(self._worker).update(unused, checkpoint_manager=manager)
        self._worker.save_checkpoint("unused")

    def close(self) -> None:
        self._generation.weight_synchronizer.shutdown()


def group_of(worker: object) -> SimpleNamespace:
    """As a RayWorkerGroup of one."""

    def run_all(name: str, run_rank_0_only_axes: object = None, **options: object) -> list:
        return [getattr(worker, name)(**options)]

    return SimpleNamespace(
        run_all_workers_single_data=run_all,
        workers=[actor(__ray_call__=lambda function: function(worker))],
        dp_leader_worker_indices=[0],
        shutdown=lambda **_: True,
    )
