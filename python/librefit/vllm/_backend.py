"""The weight-transfer backend, which vLLM makes in each worker."""

from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed.weight_transfer.base import WeightTransferEngine

from librefit.engines._intake import Intake
from librefit.engines._orders import Note, Order
from librefit.vllm._host import VllmHost


@dataclass
class Info:
    librefit: dict[str, Any]
    """An `Order`. The field's name tells the user of another backend what is amiss."""


class Backend(WeightTransferEngine):  # type: ignore[misc]
    init_info_cls = update_info_cls = Info
    supports_draft_weight_update = False

    def __init__(self, config: Any, vllm_config: Any, device: torch.device, model: Any) -> None:
        super().__init__(config, vllm_config, device, model)
        self._intake = Intake(VllmHost(model, device, vllm_config))
        self._updating = False

    def init_transfer_engine(self, init_info: Info) -> None:
        self.receive_weights(init_info)

    def start_weight_update(self) -> None:
        self._updating = True

    def receive_weights(self, update_info: Info) -> None:
        order = Order(**update_info.librefit)
        self._intake.carry_out(order, Note(self._rank(order.world_size), updating=self._updating))

    def finish_weight_update(self) -> None:
        self._updating = False

    def shutdown(self) -> None:
        self._intake.close()

    def _rank(self, world_size: int) -> int:
        """All of a server's data-parallel replicas are one engine, since they may split experts."""
        parallel = self.parallel_config
        if parallel.distributed_executor_backend == "external_launcher":
            return torch.distributed.get_rank() % world_size
        replica = parallel.data_parallel_index * parallel.world_size
        return int(replica + parallel.rank % parallel.world_size) % world_size
