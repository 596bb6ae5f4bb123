"""Finding a trainer's params, grads and optimizer state."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

import torch

from librefit import _dtensor, _storage
from librefit._errors import UsageError
from librefit._pieces import Piece, resolve

Kind: TypeAlias = Literal["params", "optimizer", "grads"]

# A storage that two kinds share belongs to the earlier one.
KINDS: tuple[Kind, ...] = ("params", "optimizer", "grads")


def find_state(model: object, optimizer: object) -> dict[Kind, list[torch.Tensor]]:
    params = list(_model_tensors(model))
    optimizers = list(_leaf_optimizers(optimizer))
    # Those of an optimizer's params that are not the model's are master copies.
    trained = [p for each in optimizers for group in each.param_groups for p in group["params"]]
    moments = [tensor for each in optimizers for tensor in _nested_tensors(each.state)]
    grads = [grad for param in params + trained for grad in _grads_of(param)]

    state: dict[Kind, list[torch.Tensor]] = {}
    owners: dict[int, Kind] = {}
    for kind, tensors in zip(KINDS, (params, trained + moments, grads), strict=True):
        state[kind] = []
        for tensor in tensors:
            view = _dtensor.local_of(tensor)
            storage = _storage.identity(view) if _storage.is_plain(view) else id(view)
            if view.numel() and owners.setdefault(storage, kind) == kind:
                state[kind].append(tensor)
    return state


def _model_tensors(model: object) -> Iterator[torch.Tensor]:
    if isinstance(model, torch.nn.Module):
        resolve(model)  # which reshards FSDP2's modules
        for module in model.modules():
            yield from _nested_tensors([module._parameters, module._buffers])
    elif isinstance(model, torch.Tensor):
        yield model
    elif isinstance(model, Piece):
        yield model.tensor
    else:
        items = resolve(model)
        for item in items.values() if isinstance(items, Mapping) else items:
            yield from _model_tensors(item)


def _leaf_optimizers(optimizer: Any) -> Iterator[Any]:
    """Look through lists, and through wrappers such as Megatron's and Accelerate's."""
    inner = getattr(optimizer, "chained_optimizers", optimizer)
    if isinstance(inner, list | tuple):
        for each in inner:
            yield from _leaf_optimizers(each)
    elif hasattr(optimizer, "optimizer"):
        yield from _leaf_optimizers(optimizer.optimizer)
    elif hasattr(optimizer, "param_groups") and hasattr(optimizer, "state"):
        yield optimizer
    elif optimizer is not None:
        raise UsageError(f"expected an optimizer or a list of them, not {type(optimizer).__name__}")


def _nested_tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _nested_tensors(item)


def _grads_of(param: torch.Tensor) -> Iterator[torch.Tensor]:
    """Megatron keeps its own beside `grad`, as views of a flat buffer."""
    grad = param.grad if param.is_leaf else None
    return _nested_tensors([grad, vars(param).get("main_grad"), vars(param).get("decoupled_grad")])
