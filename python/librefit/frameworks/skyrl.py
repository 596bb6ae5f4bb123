"""SkyRL's FSDP policy worker, colocated with vLLM, with its refit and offload replaced."""
# mypy: disable-error-code="import-not-found, import-untyped, misc"

import functools
from typing import Any

import ray
import torch.distributed as dist
from skyrl.backends.skyrl_train.workers.fsdp.fsdp_worker import FSDPPolicyWorkerBase

from librefit._errors import UsageError
from librefit.engines._driver import DEFAULT_TIMEOUT
from librefit.frameworks._colocation import Colocation
from librefit.vllm._api import ServerApi


class RefitPolicyWorker(FSDPPolicyWorkerBase):
    @functools.cached_property
    def _colocation(self) -> Colocation:
        # Elsewhere SkyRL resumes generation even after a failed refit.
        if not self.cfg.placement.colocate_all or not self.strategy.manual_offload:
            raise UsageError("librefit needs colocate_all=true, and fsdp_config.cpu_offload=false")
        return Colocation(self.model.model, self.optimizer)

    def offload_to_cpu(self, offload_optimizer: bool = True, offload_model: bool = True) -> None:
        optimizer = offload_optimizer and self.strategy.manual_offload_optimizer
        self._colocation.move(away=True, model=offload_model, optimizer=optimizer)

    def backload_to_gpu(self, backload_optimizer: bool = True, backload_model: bool = True) -> None:
        self._colocation.move(away=False, model=backload_model, optimizer=backload_optimizer)

    async def init_weight_sync_state(
        self, inference_engine_client: Any, inference_engine_cfg: Any
    ) -> None:
        if inference_engine_client.data_parallel_size != 1:
            raise UsageError("librefit needs data_parallel_size=1; raise num_engines instead")
        urls = inference_engine_client.server_urls
        self._colocation.connect([ServerApi(url, DEFAULT_TIMEOUT, None) for url in urls])

    async def broadcast_to_inference_engines(
        self, inference_engine_client: Any, inference_engine_cfg: Any, model_id: str | None = None
    ) -> None:
        self._colocation.refit()
        if dist.get_rank() == 0:
            await inference_engine_client.reset_prefix_cache(reset_running_requests=True)


PolicyWorker = ray.remote(num_gpus=1)(RefitPolicyWorker)
