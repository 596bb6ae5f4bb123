"""Whole training iterations, captured in CUDA graphs, beside a twin that offloads nothing."""

import contextlib
import math
from statistics import median

import librefit
import torch

from bench import devices
from bench.figures import record, record_ratio
from bench.options import Options
from bench.values import identical

LAYERS = 8
WIDTH = 4096
BATCH = 8192


class Learner:
    """A stack of linear layers that AdamW trains. Twins start equal and see the same batches."""

    def __init__(self, options: Options) -> None:
        width, batch = (8 * math.ceil(n * math.sqrt(options.scale) / 8) for n in (WIDTH, BATCH))
        torch.manual_seed(0)
        with torch.device(options.device):
            blocks = [(torch.nn.Linear(width, width), torch.nn.GELU()) for _ in range(LAYERS)]
            self.model = torch.nn.Sequential(*(layer for block in blocks for layer in block))
            self.inputs, self.loss = torch.randn(batch, width), torch.zeros(())
        self.optimizer = torch.optim.AdamW(self.model.parameters(), capturable=self.inputs.is_cuda)
        self.around_forward: contextlib.AbstractContextManager = contextlib.nullcontext()

    def iterate(self) -> None:
        self.optimizer.zero_grad(set_to_none=False)  # a graph needs the gradients to stay put
        with self.around_forward:
            loss = (self.model(self.inputs) - self.inputs).square().mean()
        loss.backward()
        self.optimizer.step()
        self.loss.copy_(loss.detach())

    def change_batch(self, version: int) -> None:
        self.inputs.normal_(generator=torch.Generator(self.inputs.device).manual_seed(version))

    def equals(self, twin: "Learner") -> bool:
        ours, theirs = ([one.loss, *one.model.parameters()] for one in (self, twin))
        return bool(self.loss.isfinite()) and all(map(identical, ours, theirs))


def _replay_both(
    options: Options, learner: Learner, twin: Learner, between: devices.Work = lambda: None
) -> list[tuple[float, int | None]]:
    """Capture and replay each one's iteration. Return its median seconds and its graph's bytes."""
    device = devices.DEVICES[options.device]()
    graphs = [device.capture(one.iterate) for one in (learner, twin)]
    rounds, equal = [], True
    for version in options.versions(1):
        between()
        learner.change_batch(version)
        twin.change_batch(version)
        before = learner.loss.item()
        rounds.append([devices.seconds(device, graph.replay) for graph in graphs])
        equal &= learner.loss.item() != before and learner.equals(twin)
    record("replays equal the twin's", equal)
    medians = map(median, zip(*rounds, strict=True))
    return [(seconds, graph.held_bytes) for seconds, graph in zip(medians, graphs, strict=True)]


def replay_after_restore(options: Options) -> None:
    learner, twin = Learner(options), Learner(options)
    learner.iterate()
    twin.iterate()
    # The gradients and moments exist by now, so this fixes every address before the capture.
    offloader = librefit.Offloader(learner.model, learner.optimizer, folder=options.folder)
    params = sum(param.nbytes for param in learner.model.parameters())

    def trip() -> None:
        if (moved := offloader.offload().bytes) < 4 * params:
            raise AssertionError(f"only {moved} bytes were offloaded, for {params} of params")
        offloader.restore()

    _replay_both(options, learner, twin, trip)


def offload_activations(options: Options) -> None:
    learner, twin = Learner(options), Learner(options)
    activation = learner.inputs.nbytes
    offload = learner.around_forward = librefit.ActivationOffload(
        (2 * LAYERS + 4) * activation, device=learner.inputs.device, min_bytes=activation
    )
    (seconds, held), (twin_seconds, twin_held) = _replay_both(options, learner, twin)
    if offload.overflow_bytes or offload.offloaded_bytes < LAYERS * activation:
        raise AssertionError(f"only {offload.offloaded_bytes} bytes were offloaded")
    record("offloaded", offload.offloaded_bytes / 1e9, "GB")
    record("iteration", 1e3 * seconds, "ms")
    record("the twin's iteration", 1e3 * twin_seconds, "ms")
    record_ratio("graph's memory / the twin's", held / twin_held if twin_held else None)
