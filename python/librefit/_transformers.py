"""A transformers model under the names and shapes of its checkpoint.

transformers 5 renames and fuses tensors as it loads them, experts above all. Its own inverse
is run here on tensors without memory, and each result is read back as a box of a parameter.
"""

import functools
import importlib
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from librefit import _storage, _wrappers
from librefit._errors import UsageError
from librefit._modules import tensors_of
from librefit._shards import USE_A_STREAM, Adapted, Part, Shard, cut

Shapes: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]


def from_transformers(model: torch.nn.Module) -> Callable[[], Adapted]:
    """Return a source or destination that has the tensors `save_pretrained` would write.

    They are views, so fused experts are read and written in place, also when they are DTensors.
    """
    pretrained = _wrappers.layers(model)[-1] if isinstance(model, torch.nn.Module) else model
    if any(hasattr(each, "peft_config") for each in (model, pretrained)):
        raise UsageError("this model has PEFT adapters; use push(tensors=merged_lora(model))")
    if not is_pretrained(pretrained):
        raise UsageError(f"expected a transformers PreTrainedModel, not {type(model).__name__}")
    parts_for = functools.lru_cache(maxsize=1)(functools.partial(_checkpoint_parts, pretrained))

    def divide(shards: Mapping[str, Shard]) -> Iterator[tuple[Shard, Part]]:
        parts = parts_for(tuple((name, shard.shape) for name, shard in shards.items()))
        return ((shard, part) for name, shard in shards.items() for part in parts[name])

    return lambda: Adapted(tensors_of(model), divide)


def is_pretrained(model: object) -> bool:
    return any(kind.__name__ == "PreTrainedModel" for kind in type(model).__mro__)


def as_checkpoint(
    model: torch.nn.Module, shapes: Shapes, tensors: Iterator[tuple[str, torch.Tensor]]
) -> Iterator[tuple[str, torch.Tensor]]:
    """Turn a stream of the model's whole tensors, which have `shapes`, into the checkpoint's."""
    parts = _checkpoint_parts(model, shapes)
    begun: dict[str, tuple[torch.Tensor, int]] = {}
    for held, tensor in tensors:
        for part in parts[held]:
            for name, view, shape, offset in cut(Shard.whole(tensor), part):
                if view.shape == shape:
                    yield name, view
                    continue
                whole, filled = begun.pop(name) if name in begun else (view.new_empty(shape), 0)
                whole[tuple(map(slice, offset, map(operator.add, offset, view.shape)))] = view
                if filled + view.numel() == whole.numel():
                    yield name, whole
                else:
                    begun[name] = whole, filled + view.numel()


def _checkpoint_parts(model: torch.nn.Module, shapes: Shapes) -> dict[str, list[Part]]:
    """Return, for each of the model's tensors, the parts of checkpoint tensors that it holds."""
    with torch.inference_mode(False):
        trace = _Trace(shapes)
        with trace:
            saved = _revert_conversion(model, dict(trace.blanks))
    parts = defaultdict(list)
    for name, tensor in saved.items():
        for holder, part in trace.parts(name, tuple(tensor.shape), (0,) * tensor.ndim, tensor):
            parts[holder].append(part)
    return parts


def _revert_conversion(
    model: torch.nn.Module, tensors: dict[str, torch.Tensor]
) -> Mapping[str, torch.Tensor]:
    if importlib.import_module("transformers").__version__.startswith("4."):
        return tensors  # it converts nothing as it loads
    loading = importlib.import_module("transformers.core_model_loading")
    try:
        return dict(loading.revert_weight_conversion(model, tensors))
    except Exception as error:
        raise UsageError(
            f"transformers cannot give the checkpoint layout of {type(model).__name__} without its "
            f"values ({error!r}); {USE_A_STREAM}"
        ) from error


class _Trace(torch.overrides.TorchFunctionMode):
    """Keeps views of the blank tensors views, and remembers what was concatenated."""

    def __init__(self, shapes: Shapes) -> None:
        self.blanks = {name: torch.empty(shape, device="meta") for name, shape in shapes}
        self._names = {_storage.identity(blank): name for name, blank in self.blanks.items()}
        self._joined: dict[torch.Tensor, tuple[Sequence[torch.Tensor], int]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.Tensor.contiguous:
            return args[0]
        result = func(*args, **(kwargs or {}))
        if func is torch.cat:
            self._joined[result] = list(args[0]), (kwargs or {}).get("dim", [*args, 0][1])
        return result

    def parts(
        self, name: str, shape: tuple[int, ...], offset: tuple[int, ...], tensor: torch.Tensor
    ) -> Iterator[tuple[str, Part]]:
        """Yield who holds `tensor`, which is the box at `offset` of a checkpoint tensor."""
        unchanged = tensor._version == 0
        if unchanged and tensor in self._joined:
            inputs, dim = self._joined[tensor]
            corner = list(offset)
            for each in inputs:
                yield from self.parts(name, shape, tuple(corner), each)
                corner[dim] += each.shape[dim]
            return
        holder = self._names.get(_storage.identity(tensor))
        place = _find_box(self.blanks[holder], tensor) if holder and unchanged else None
        if holder is None or place is None:
            raise UsageError(
                f"the checkpoint's '{name}' is not a view of the model's tensors; {USE_A_STREAM}"
            )
        yield holder, Part(name, shape, offset, *place)


def _find_box(whole: torch.Tensor, view: torch.Tensor) -> tuple[list[range], list[int]] | None:
    """Return a part's `box` and `dims` for a view of the contiguous `whole`, if it is a box."""
    strides = whole.stride()
    if (view.shape, view.stride(), view.dtype) == (whole.shape, strides, whole.dtype):
        return list(map(range, whole.shape)), list(range(whole.ndim))
    starts = [view.storage_offset() // strides[dim] % whole.shape[dim] for dim in range(whole.ndim)]
    box = [range(start, start + 1) for start in starts]
    free, dims = list(range(whole.ndim)), [0] * view.ndim
    # Longest first, since a dimension that is 1 long fits any that is left.
    for index in sorted(range(view.ndim), key=view.size, reverse=True):
        size, stride = view.size(index), view.stride(index)
        fitting = [
            dim
            for dim in free
            if (size == 1 or strides[dim] == stride) and starts[dim] + size <= whole.shape[dim]
        ]
        if not fitting or view.dtype != whole.dtype:
            return None
        dim = dims[index] = fitting[0]
        free.remove(dim)
        box[dim] = range(starts[dim], starts[dim] + size)
    return box, dims
