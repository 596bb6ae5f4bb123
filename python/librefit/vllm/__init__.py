"""Refit vLLM. The server needs this package installed, and the weight-transfer backend "librefit".

Nothing here imports vLLM until vLLM asks for the backend, so a trainer does not need it.
"""

from librefit.vllm._refitter import Refitter

__all__ = ["Refitter", "register"]


def register() -> None:
    """The plugin's entry point. vLLM calls it in each of its processes, perhaps more than once."""
    from vllm.distributed.weight_transfer import WeightTransferEngineFactory

    if "librefit" not in WeightTransferEngineFactory._registry:
        WeightTransferEngineFactory.register_engine("librefit", "librefit.vllm._backend", "Backend")
