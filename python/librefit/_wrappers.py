"""Modules that wrap a model for training, and add to its tensors' names."""

import functools
import re

import torch

from librefit._errors import UsageError
from librefit._shards import USE_A_STREAM

# By class name, since importing some of these takes seconds.
_WRAPPED_CHILD = {
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "Float16Module": "module",  # Megatron-Core's
    "OptimizedModule": "_orig_mod",
    "ActivationWrapper": "_checkpoint_wrapped_module",
}
# Without the module at hand "module." is left, because a model may use that name itself.
_PREFIXES = re.compile(r"(?<![^.])(?:_orig_mod|_checkpoint_wrapped_module)\.")


@functools.lru_cache(maxsize=256)
def traits(kind: type) -> tuple[bool, str | None]:
    """Return whether FSDP2 manages such a module, and the name of the child that it wraps."""
    ancestors = [each.__name__ for each in kind.__mro__]
    if "FullyShardedDataParallel" in ancestors:
        raise UsageError(
            f"FullyShardedDataParallel flattens its parameters; use fully_shard, or {USE_A_STREAM}"
        )
    wrapped = next((_WRAPPED_CHILD[name] for name in ancestors if name in _WRAPPED_CHILD), None)
    return hasattr(kind, "_get_fsdp_state"), wrapped


def layers(module: torch.nn.Module) -> list[torch.nn.Module]:
    """Return the module's wrappers from the outside in, and last what they wrap."""
    kind: type = type(module)
    wrapped = traits(kind)[1]
    return [module] if wrapped is None else [module, *layers(module.get_submodule(wrapped))]


def plain_name(name: str) -> str:
    return _PREFIXES.sub("", name)


def plain_names(names: list[str]) -> list[str]:
    """Remove the prefixes, unless two names would then pass for replicas of one tensor."""
    if not _PREFIXES.search(".".join(names)):
        return names
    plain = list(map(plain_name, names))
    spellings: dict[str, str] = {}
    for name, short in zip(names, plain, strict=True):
        if spellings.setdefault(short, name) != name:
            raise UsageError(f"'{spellings[short]}' and '{name}' both stand for '{short}'")
    return plain
