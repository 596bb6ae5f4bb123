"""The ways to offload that are compared. Each has `librefit.Offloader`'s two methods."""

import librefit
import torch

from bench.devices import Device
from bench.state import KINDS, TrainingState


class TensorByTensor:
    """Moves each tensor to a shelf, then empties PyTorch's cache so that the memory is free."""

    def __init__(self, state: TrainingState, device: Device, folder: str, pinned: str = "") -> None:
        self._state, self._device = state, device
        self._shelves = {kind: device.shelf(folder, pinned=kind == pinned) for kind in KINDS}
        self._away: list[tuple[str, str, torch.Tensor, torch.Size, bool]] = []

    def offload(self, *kinds: str, discard_grads: bool = False) -> None:
        for kind in kinds or KINDS:
            keep = not (discard_grads and kind == "grads")
            for name, tensor in self._state.tensors(kind).items():
                if keep:
                    self._shelves[kind].put(name, tensor.detach())
                self._away.append((kind, name, tensor, tensor.shape, keep))
                tensor.data = tensor.new_empty(0)
            self._shelves[kind].settle()
        self._device.synchronize()
        self._device.release_cache()

    def restore(self) -> None:
        for kind, name, tensor, shape, kept in self._away:
            tensor.data = tensor.new_empty(shape) if kept else tensor.new_zeros(shape)
            if kept:
                self._shelves[kind].take(name, tensor.detach())
        self._away.clear()


def _ours(state: TrainingState, device: Device, folder: str) -> librefit.Offloader:
    return librefit.Offloader(state.model, state.optimizer, folder=folder)


def _pinned_params(state: TrainingState, device: Device, folder: str) -> TensorByTensor:
    """As verl and Megatron do: params go to pinned buffers that are kept, the rest to pageable."""
    return TensorByTensor(state, device, folder, pinned="params")


OFFLOADERS = {"librefit": _ours, "pageable": TensorByTensor, "pinned-params": _pinned_params}
