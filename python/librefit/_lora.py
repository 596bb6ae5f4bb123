"""A PEFT model's base weights plus their adapters, as a stream of whole tensors."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

from librefit import _dtensor, _storage, _transformers, _wrappers
from librefit._errors import UsageError
from librefit._modules import own_tensors, tensors_of
from librefit._stream import Stream

_Stream: TypeAlias = Iterator[tuple[str, torch.Tensor]]
_MERGEABLE_TYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def merged_lora(model: torch.nn.Module) -> Stream:
    """Return the weights of `merge_and_unload`, under the checkpoint's names, for `push(tensors=)`.

    PEFT merges a copy of one layer at a time, so the model does not change. Shards are gathered,
    so every rank must run the stream.
    """
    tensors = tensors_of(model)  # this also puts FSDP2's master weights back in place
    base: Any = _wrappers.layers(model)[-1]
    if hasattr(base, "get_base_model"):
        base = _wrappers.layers(base.get_base_model())[-1]
    if not any(hasattr(module, "lora_A") for module in base.modules()):
        raise UsageError(f"{type(model).__name__} has no LoRA layers to merge")
    for name, tensor in tensors.items():
        if isinstance(tensor, torch.nn.Parameter) and not _is_mergeable(tensor):
            raise UsageError(f"'{name}' is quantized, so an adapter cannot be added to it exactly")
    merged, outline = (
        _merged(base, "", set(), _merge_copy, _whole),
        _merged(base, "", set(), _outline, _blank),
    )
    if _transformers.is_pretrained(base):
        shapes = tuple((name, tuple(tensor.shape)) for name, tensor in _base_tensors(base, ""))
        merged, outline = (_transformers.as_checkpoint(base, shapes, s) for s in (merged, outline))
    return Stream(merged, dict(outline))


def _is_mergeable(parameter: torch.Tensor) -> bool:
    local = _dtensor.local_of(parameter)
    quantized = hasattr(parameter, "quant_state") or not _storage.is_plain(local)
    return local.dtype in _MERGEABLE_TYPES and not quantized


def _is_adapted(module: torch.nn.Module) -> bool:
    return "base_layer" in module._modules or "original_module" in module._modules


def _children(module: torch.nn.Module, prefix: str) -> Iterator[tuple[torch.nn.Module, str]]:
    for name, child in module._modules.items():
        if child is not None:
            yield _wrappers.layers(child)[-1], f"{prefix}{name}."


def _base_tensors(module: Any, prefix: str) -> _Stream:
    """Yield the tensors as they would be named without PEFT, and unmerged."""
    while _is_adapted(module):
        module = module.base_layer if "base_layer" in module._modules else module.original_module
    yield from own_tensors(module, prefix).items()
    for child, child_prefix in _children(module, prefix):
        yield from _base_tensors(child, child_prefix)


def _merged(
    module: torch.nn.Module,
    prefix: str,
    sent: set[int],
    merge: Callable[[torch.nn.Module], dict[str, torch.Tensor]],
    gather: Callable[[torch.Tensor], torch.Tensor],
) -> _Stream:
    """A tied tensor that no adapter changes goes once, under its first name."""
    if _is_adapted(module):
        yield from ((prefix + name, tensor.detach()) for name, tensor in merge(module).items())
        return
    for name, tensor in own_tensors(module, prefix).items():
        if id(tensor) not in sent:
            sent.add(id(tensor))
            yield name, gather(tensor)
    for child, child_prefix in _children(module, prefix):
        yield from _merged(child, child_prefix, sent, merge, gather)


def _blank(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _outline(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """What `_merge_copy` gives, without values."""
    return {name: _blank(tensor) for name, tensor in _base_tensors(module, "")}


@torch.no_grad()
def _merge_copy(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    layer: Any = _gathered_copy(module)
    enabled = not layer.disable_adapters
    if not enabled:
        for each in layer.modules():
            if getattr(each, "merged_adapters", None):
                each.unmerge()
    merge = enabled and not getattr(layer, "merged_adapters", None)
    if hasattr(type(layer), "unload_and_optionally_merge_module"):
        layer = layer.unload_and_optionally_merge_module(merge, False, None)
    elif merge:
        layer.merge()
    return dict(_base_tensors(layer, ""))


def _gathered_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Copy a layer, with whole parameters. deepcopy would refuse one that FSDP2 manages."""
    twin = object.__new__(type(module))
    for name, value in vars(module).items():
        vars(twin)[name] = copy.copy(value) if isinstance(value, list | dict | set) else value
    for name, parameter in module._parameters.items():
        if parameter is not None:
            whole = _whole(parameter)
            aliased = _storage.identity(whole) == _storage.identity(_dtensor.local_of(parameter))
            twin._parameters[name] = torch.nn.Parameter(whole.clone() if aliased else whole, False)
    for name, child in module._modules.items():
        twin._modules[name] = None if child is None else _gathered_copy(child)
    return twin


def _whole(tensor: Any) -> torch.Tensor:
    spec = _dtensor.unwrap(tensor)[1]
    whole: torch.Tensor = tensor.detach()
    if spec is not None:  # an offloaded shard must be on the device of its collectives
        whole = tensor.detach().to(spec.mesh.device_type).full_tensor()
    return whole
