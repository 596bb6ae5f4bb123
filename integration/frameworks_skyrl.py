"""SkyRL's WorkerDispatch, FSDPPolicyWorkerBase and RemoteInferenceClient."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

import torch
from frameworks_rig import unstarted
from librefit.frameworks.skyrl import RefitPolicyWorker
from mock_engines import MockLlm, http_server
from skyrl.backends.skyrl_train.inference_servers.remote_inference_client import (
    RemoteInferenceClient,
)
from skyrl.backends.skyrl_train.workers.worker_dispatch import WorkerDispatch
from skyrl.train.config import SkyRLTrainConfig


class Framework:
    def __init__(self, stack: ExitStack, model: torch.nn.Module, optimizer: object, llm: MockLlm):
        stack.enter_context(patch("ray.get", lambda results: results))
        self._url = stack.enter_context(http_server(partial(answer, llm)))
        config = SkyRLTrainConfig()
        self._worker = unstarted(
            RefitPolicyWorker,
            cfg=config.trainer,
            strategy=SimpleNamespace(manual_offload=True, manual_offload_optimizer=True),
            model=SimpleNamespace(model=model),
            optimizer=optimizer,
        )
        group = SimpleNamespace(
            async_run_ray_method=self._run_on_worker,
            offload_to_cpu=self._worker.offload_to_cpu,
            backload_to_gpu=self._worker.backload_to_gpu,
        )
        self._dispatch = WorkerDispatch(config, group, inference_engine_client=self._client())
        group.offload_to_cpu()
        self._dispatch.init_weight_sync_state(self._client())

    def _client(self) -> RemoteInferenceClient:
        return RemoteInferenceClient(self._url, [self._url], data_parallel_size=1)

    def _run_on_worker(self, _: str, name: str, *arguments: object, **options: object) -> list:
        """In a loop of its own and with its own client, as in a Ray actor."""
        client = self._client()
        own = (client if isinstance(each, RemoteInferenceClient) else each for each in arguments)
        result = getattr(self._worker, name)(*own, **options)
        if not inspect.iscoroutine(result):
            return [result]
        with ThreadPoolExecutor(1) as thread:
            return [thread.submit(run, result, client).result()]

    def train(self, step: Callable[[], object]) -> object:
        self._dispatch._ensure_on_gpu("policy")
        return step()

    def refit(self) -> None:
        run(self._dispatch.save_weights_for_sampler(), self._dispatch._inference_engine_client)

    def save(self, read: Callable[[], object]) -> None:
        self._worker.strategy.save_checkpoint = lambda **_: read()
        self._worker.scheduler, self._worker.get_node_local_rank = None, lambda: 0
        self._dispatch.save_checkpoint("policy", "unused")

    def close(self) -> None:
        self._worker._colocation.close()


def run(coroutine: object, client: RemoteInferenceClient) -> object:
    async def then_close() -> object:
        try:
            return await coroutine
        finally:
            await client.teardown()

    return asyncio.run(then_close())


def answer(llm: MockLlm, route: str, body: dict) -> tuple[int, object]:
    """vLLM's routes in dev mode."""
    url = urlsplit(route)
    routes = {
        "/get_world_size": lambda: {"world_size": 1},
        "/wake_up": lambda: llm.wake_up(parse_qs(url.query)["tags"]),
        "/init_weight_transfer_engine": lambda: llm.init_weight_transfer_engine(body),
        "/start_weight_update": llm.start_weight_update,
        "/update_weights": lambda: llm.update_weights(body),
        "/finish_weight_update": lambda: llm.finish_weight_update(body["weight_version"]),
        "/reset_prefix_cache": lambda: llm.reset_prefix_cache(True, True),
    }
    return 200, routes[url.path]()
