"""A vLLM CPU worker whose linear layers read their weights unpacked, as they do on a GPU."""

import torch
from vllm.model_executor.layers import utils
from vllm.v1.worker.cpu_worker import CPUWorker


def leave_unpacked(layer: torch.nn.Module, remove_weight: bool) -> None:
    layer.cpu_linear = torch.nn.functional.linear


class UnpackedWorker(CPUWorker):
    def load_model(self, *arguments, **keywords) -> None:
        utils.dispatch_cpu_unquantized_gemm = leave_unpacked
        super().load_model(*arguments, **keywords)
