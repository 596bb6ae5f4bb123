"""What librefit asks of an inference engine, inside one of its workers."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import torch

Memory: TypeAlias = Literal["awake", "asleep", "discarded"]


class Host:
    """One rank's model. As it is, this suits an engine that post-processes weights by itself."""

    preserved: Sequence[str] = ()
    """Patterns of the parameters that survive when the engine discards its weights."""

    def __init__(self, model: torch.nn.Module, device: torch.device) -> None:
        self.model: Any = model
        self.device = device

    def check(self) -> None:
        """Raise if the engine is set up in a way that a refit would break."""

    def blueprint(self, module: torch.nn.Module) -> dict[str, torch.Tensor]:
        """Return the parameters that a checkpoint fills, as the loader expects to find them.

        Each is either the live parameter, or a meta tensor with the class and the attributes that
        it had before post-processing.
        """
        return dict(module.named_parameters(recurse=False, remove_duplicate=False))

    def load(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        """Run the engine's loader on some of the checkpoint."""
        self.model.load_weights(weights)

    def post_process(self, module: torch.nn.Module) -> None:
        """Bring one freshly written module into the form that its kernels read."""

    def finish(self) -> None:
        """Refresh what is derived from several modules, once all have been post-processed."""

    def memory(self) -> Memory:
        """Say whether the weights can be written, and if not, whether waking brings them back."""
        return "awake"
