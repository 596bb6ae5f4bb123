"""A model's tensors as its loader sees them, and keeping their addresses while they are remade."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from librefit._errors import RefitError
from librefit.engines._host import Host


@dataclass(eq=False)
class Slot:
    """A parameter or a buffer that a checkpoint may fill. A tied one has several places."""

    name: str
    template: torch.Tensor
    """A meta tensor in the loader's layout."""
    is_parameter: bool
    loads_live: bool
    """Whether the loader can be given the live tensor itself."""
    places: list[tuple[torch.nn.Module, str]] = field(default_factory=list)

    def live(self) -> Any:
        module, attribute = self.places[0]
        return getattr(module, attribute, None)

    def fits(self) -> bool:
        """Say whether the live tensor is still laid out as the loader expects."""
        return layout(self.live()) == layout(self.template)

    def put(self, data: torch.Tensor) -> torch.Tensor:
        """Make `data` the parameter in every place, with the template's class and attributes."""
        parameter = dressed_as(self.template, data)
        for module, attribute in self.places:
            vars(module).pop(attribute, None)
            module._parameters[attribute] = parameter  # type: ignore[assignment]
        return parameter


def layout(tensor: object) -> tuple[Any, ...] | None:
    if not isinstance(tensor, torch.Tensor):
        return None
    return tensor.dtype, tensor.shape, tensor.stride()


def dressed_as(template: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    tensor = torch.Tensor._make_subclass(type(template), data)
    vars(tensor).update(vars(template))
    return tensor


def empty_as(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def find_slots(host: Host) -> list[Slot]:
    slots: dict[object, Slot] = {}
    for prefix, module in host.model.named_modules():
        parameters = host.blueprint(module)
        buffers = dict(module.named_buffers(recurse=False))
        for attribute, tensor in (buffers | parameters).items():
            live = getattr(module, attribute, None)
            key = id(live) if isinstance(live, torch.Tensor) else (prefix, attribute)
            if key not in slots:
                name = f"{prefix}.{attribute}" if prefix else attribute
                template = dressed_as(tensor, empty_as(tensor, "meta"))
                slots[key] = Slot(name, template, attribute in parameters, tensor is live)
            slots[key].places.append((module, attribute))
    return list(slots.values())


def tables(module: torch.nn.Module) -> tuple[dict[str, Any], ...]:
    """Return the dicts in which a module may hold tensors."""
    return module._parameters, module._buffers, vars(module)


@contextmanager
def addresses_kept(modules: Iterable[torch.nn.Module]) -> Iterator[None]:
    """Copy whatever replaces one of the modules' tensors into it, and put it back.

    Captured graphs and kernel objects go on reading the old addresses.
    """
    held = [
        (module, table, name, tensor, tensor.data)
        for module in modules
        for table in tables(module)
        for name, tensor in table.items()
        if isinstance(tensor, torch.Tensor)
    ]
    try:
        yield
        for module, _, name, _, memory in held:
            _copy_back(module, name, memory)
    finally:
        for module, table, name, tensor, memory in held:
            if table.get(name) is not tensor:
                for other in tables(module):
                    other.pop(name, None)
                table[name] = tensor
            if not _same_memory(tensor, memory):
                tensor.data = memory


def _same_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.data_ptr() == other.data_ptr() and layout(one) == layout(other)


def _copy_back(module: torch.nn.Module, name: str, memory: torch.Tensor) -> None:
    new = getattr(module, name, None)
    if not isinstance(new, torch.Tensor) or _same_memory(new, memory):
        return
    if (new.dtype, new.shape) != (memory.dtype, memory.shape):
        raise RefitError(
            f"the engine rebound '{name}' of a {type(module).__name__} from {memory.dtype} "
            f"{list(memory.shape)} to {new.dtype} {list(new.shape)}, so it cannot keep its address"
        )
    memory.copy_(new.data)
