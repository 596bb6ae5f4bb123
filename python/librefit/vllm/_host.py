"""vLLM's model, loader and post-processing, inside a worker."""

from collections.abc import Iterable
from typing import Any

import torch
from vllm.device_allocator import get_mem_allocator_instance
from vllm.model_executor.layers.attention import is_deferred_attention_layer
from vllm.model_executor.layers.quantization.base_config import QuantizeMethodBase
from vllm.model_executor.model_loader import weight_utils
from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info
from vllm.model_executor.model_loader.reload.meta import SKIP_TENSORS
from vllm.model_executor.model_loader.reload.sanitize import restore_layer_refs
from vllm.utils.torch_utils import set_default_torch_dtype

from librefit._errors import UsageError
from librefit.engines._host import Host, Memory
from librefit.engines._slots import addresses_kept, dressed_as

# Newer releases finish a model with one function, which may be run again.
_finalize_model = getattr(weight_utils, "finalize_model_weights", None)


class VllmHost(Host):
    def __init__(self, model: torch.nn.Module, device: torch.device, config: Any) -> None:
        super().__init__(model, device)
        self._config = config
        self.preserved = getattr(config.model_config, "sleep_preserve_parameter_names", None) or ()
        self._attention = list(filter(is_deferred_attention_layer, model.modules()))

    def check(self) -> None:
        config, offload = self._config, self._config.offload_config
        unsupported = {
            "--enable-eplb, which moves experts": config.parallel_config.enable_eplb,
            "--enable-lora": config.lora_config,
            "weights offloaded to the CPU": (
                offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size
            ),
            "torchao quantization": config.model_config.quantization == "torchao",
            "a sleep backend other than cumem": (
                getattr(config.model_config, "sleep_mode_backend", "cumem") != "cumem"
            ),
            "a model with its own post-load hook, in this release of vLLM": (
                _finalize_model is None and hasattr(self.model, "process_weights_after_loading")
            ),
        }
        if found := [what for what, is_used in unsupported.items() if is_used]:
            raise UsageError(f"librefit cannot refit a server with {' or '.join(found)}")

    def blueprint(self, module: torch.nn.Module) -> dict[str, torch.Tensor]:
        """vLLM records each module's parameters as it builds the model."""
        if not hasattr(module, "quant_method") and not is_deferred_attention_layer(module):
            return super().blueprint(module)
        recorded = get_layerwise_info(module).restore_metadata[0]
        if is_deferred_attention_layer(module):  # its KV scales are gone once they are processed
            return {n: p for n, p in super().blueprint(module).items() if n in recorded}
        parameters = {
            name: restore_layer_refs(dressed_as(tensor, tensor), module)
            for name, tensor in recorded.items()
        }
        for name, live in super().blueprint(module).items():
            if name in SKIP_TENSORS:  # these are not recorded, and some kernels widen a bias
                dtype = getattr(module, "params_dtype", None) if name == "bias" else None
                parameters[name] = dressed_as(live, live.data.to("meta", dtype))
        for parameter in parameters.values():
            _unwrap_loader(parameter)
        return parameters

    def load(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        with set_default_torch_dtype(self._config.model_config.dtype):
            super().load(weights)

    def post_process(self, module: Any) -> None:
        method = getattr(module, "quant_method", None)
        if not isinstance(method, QuantizeMethodBase):
            return
        vars(module).pop("_already_called_process_weights_after_loading", None)
        if self.device.type == "cpu" and getattr(method, "moe_kernel", None) is not None:
            method.moe_kernel = None  # the CPU's experts are packed only along with a new kernel
        with set_default_torch_dtype(self._config.model_config.dtype):
            method.process_weights_after_loading(module)
        if hasattr(module, "update_param_tp_status"):
            module.update_param_tp_status()

    def finish(self) -> None:
        dtype = self._config.model_config.dtype
        with set_default_torch_dtype(dtype):
            if _finalize_model is not None:
                with addresses_kept(self.model.modules()):
                    _finalize_model(self.model, self.device)
                return
            with addresses_kept(self._attention):
                for layer in self._attention:
                    layer.process_weights_after_loading(dtype)

    def memory(self) -> Memory:
        if not self._config.model_config.enable_sleep_mode or self.device.type == "cpu":
            return "awake"
        allocations = get_mem_allocator_instance().pointer_to_data.values()
        asleep = [data for data in allocations if data.tag == "weights" and data.is_asleep]
        if not asleep:
            return "awake"
        return "discarded" if any(data.cpu_backup_tensor is None for data in asleep) else "asleep"


def _unwrap_loader(parameter: Any) -> None:
    """Online quantization wraps a loader in one that does nothing after the first load."""
    while getattr(getattr(parameter, "weight_loader", None), "__name__", "") == (
        "online_process_loader"
    ):
        parameter.weight_loader = parameter.weight_loader.__wrapped__
