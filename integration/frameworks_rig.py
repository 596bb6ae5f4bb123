"""The trainer, the engine and the checks that all the frameworks share."""

import contextlib
from collections.abc import Generator
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import librefit
import torch
import torch.distributed as dist
import transformers
from mock_engines import MockLlm, Model, plain
from pytest import raises
from tiny_models import make_model, saved
from torch.distributed.fsdp import fully_shard

STEPS = 3


def check(framework_class: type, folder: Path) -> None:
    """Every rank plays the controller for its own worker. Only rank 0's engine is refitted."""
    transformers.logging.disable_progress_bar()
    model = make_model("qwen3_moe", seed=0, experts_implementation="eager")
    shapes = {name: t.shape for name, t in checkpoint(model, folder).items()}
    for module in (*model.model.layers, model):
        fully_shard(module)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)

    def step() -> dict[str, torch.Tensor]:
        assert librefit.memory_report()["cpu"].offloaded == 0
        tokens = torch.arange(6)[None] + dist.get_rank()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return checkpoint(model, folder)

    def build(_: int) -> Model:
        return Model(**{f"layer{i}": plain(*each) for i, each in enumerate(shapes.items())})

    with contextlib.ExitStack() as stack:
        llm = stack.enter_context(contextlib.closing(MockLlm(build)))
        framework = framework_class(stack, model, optimizer, llm)
        for _ in range(STEPS):
            llm.sleep(level=2)
            weights = framework.train(step)
            llm.events.clear()
            framework.refit()
            check_served(llm, weights)
            assert librefit.memory_report()["cpu"].resident == 0, "the trainer was not offloaded"

        llm.sleep(level=2)
        framework.save(lambda: checkpoint(model, folder))
        model.register_buffer("unknown_to_the_engine", torch.ones(3))
        with raises(librefit.MismatchError, match="unknown_to_the_engine"):
            framework.refit()
        assert llm.paused, "discarded weights are being served"
        del model.unknown_to_the_engine
        framework.refit()
        check_served(llm, weights)
        framework.close()


def checkpoint(model: torch.nn.Module, folder: Path) -> dict[str, torch.Tensor]:
    whole = make_model("qwen3_moe", seed=1)
    state = model.state_dict().items()
    whole.load_state_dict(
        {n: t.full_tensor() if hasattr(t, "full_tensor") else t for n, t in state}
    )
    files = [saved(whole, folder) if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(files)
    return files[0]


def check_served(llm: MockLlm, weights: dict[str, torch.Tensor]) -> None:
    if dist.get_rank() == 0:
        assert llm.equals_cold_start(weights), "the engine differs from the trainer"
        assert llm.events[-4:] == ["update", "clear cache", "wake kv_cache", "resume"], llm.events


class Reference(Future):
    """As Ray's ObjectRef."""

    def future(self) -> Future:
        return self

    def __await__(self) -> Generator[None, None, object]:
        return self.result()
        yield


def actor(**methods: object) -> SimpleNamespace:
    """As a Ray actor's handle, but the methods run at once."""

    def remote(method: object) -> SimpleNamespace:
        def call(*arguments: object, **options: object) -> Reference:
            reference = Reference()
            reference.set_result(method(*arguments, **options))
            return reference

        return SimpleNamespace(remote=call)

    return SimpleNamespace(**{name: remote(method) for name, method in methods.items()})


def unstarted(kind: type, **attributes: object) -> object:
    """An object of a framework's class, whose constructor would need Ray and a GPU."""
    instance = object.__new__(kind)
    vars(instance).update(attributes)
    return instance
