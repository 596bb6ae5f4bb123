"""The trainer's process and the engine's."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch

from bench import devices
from bench.methods import METHODS
from bench.methods.seat import Seat, Update
from bench.models import Workload
from bench.offloaders import OFFLOADERS
from bench.options import Options
from bench.processes import Remote, context, finish_all
from bench.state import TrainingState, engine_weights
from bench.values import Tensors, Values

COPY_BYTES = 1 << 30
COPY_REPEATS = 4


@dataclass(frozen=True)
class Match:
    """What both processes are told."""

    options: Options
    workload: Workload
    method: str
    offloader: str = "librefit"


class Timing(NamedTuple):
    start: float
    end: float
    staging_bytes: int

    @property
    def seconds(self) -> float:
        return self.end - self.start


class _Rank:
    _update: Update

    def __init__(self, match: Match, tensors: Tensors, endpoint: str, pipe: Connection) -> None:
        self._device = devices.DEVICES[match.options.device]()
        self._values = Values(tensors, match.workload.trainer_dtype)
        self._seat = Seat(self._device, tensors, match.workload.engine_dtype, endpoint, pipe)

    def update(self) -> Timing:
        return self._time(self._update)

    def _time(self, update: Update) -> Timing:
        staging = []
        return Timing(*devices.span(self._device, lambda: staging.append(update())), *staging)


class Trainer(_Rank):
    def __init__(self, match: Match, endpoint: str, pipe: Connection) -> None:
        self._match, self._state = match, TrainingState(match.workload, match.options.device)
        super().__init__(match, self._state.params, endpoint, pipe)
        self._update = METHODS[match.method].trainer(self._seat)
        self._device.release_cache()

    def step(self, version: int) -> None:
        self._values.write(self._state.tensors(), version)
        self._device.synchronize()

    def add_optimizer(self) -> None:
        self._state.train()

    def add_offloader(self) -> None:
        make = OFFLOADERS[self._match.offloader]
        self._offloader = make(self._state, self._device, self._match.options.folder)

    def offload_and_restore(self) -> None:
        self._offloader.offload()
        self._offloader.restore()

    def cycle(self) -> Timing:
        """Make room for the engine's weights, refit, make room for its cache, and come back."""

        def work() -> int:
            self._offloader.offload("grads", "optimizer", discard_grads=True)
            staging = self._update()
            self._offloader.offload("params")
            self._offloader.restore()
            return staging

        return self._time(work)

    def check_cycle(self, version: int) -> None:
        self._values.check(self._state.tensors("params", "optimizer"), version)
        if any(grad.any() or not grad.numel() for grad in self._state.tensors("grads").values()):
            raise AssertionError("the discarded gradients did not come back as zeros")


class Engine(_Rank):
    def __init__(self, match: Match, endpoint: str, pipe: Connection) -> None:
        weights = engine_weights(match.workload, match.options.device)
        super().__init__(match, weights, endpoint, pipe)
        self._update = METHODS[match.method].engine(self._seat)
        size = min(COPY_BYTES, match.workload.traffic // 2)
        self._spare = torch.empty(2, size, dtype=torch.uint8, device=self._device.name).fill_(0xA5)

    def check(self, version: int) -> None:
        self._values.check(self._seat.tensors, version)

    def copy_rate(self) -> float:
        """Return the bytes that a plain copy reads and writes in a second."""

        def work() -> None:
            for _ in range(COPY_REPEATS):
                self._device.copy(*self._spare)

        self._device.copy(*self._spare)  # so that waking the device is not counted
        return COPY_REPEATS * self._spare.nbytes / devices.seconds(self._device, work)


class Pair(NamedTuple):
    trainer: Remote
    engine: Remote

    def refit(self, version: int, action: str = "update") -> Timing:
        """Change every weight, time from the first call to the last return, and check every bit."""
        self.trainer.call("step", version)
        timings = finish_all(self.engine.begin("update"), self.trainer.begin(action))
        self.engine.call("check", version)
        starts, ends, stagings = zip(*timings, strict=True)
        return Timing(min(starts), max(ends), max(stagings))


@contextlib.contextmanager
def start(match: Match) -> Iterator[Pair]:
    """Start fresh processes, so that no method pays for another's memory or mistakes.

    The trainer is set up first: the largest models fit in 80 GB twice, but not three times.
    """
    near, far = context.Pipe()
    with (
        near,
        far,
        tempfile.TemporaryDirectory() as folder,
        Remote(Trainer, match, f"ipc://{folder}/refit", near) as trainer,
        Remote(Engine, match, f"ipc://{folder}/refit", far) as engine,
    ):
        yield Pair(trainer, engine)
