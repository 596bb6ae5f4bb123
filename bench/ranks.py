"""A trainer's rank and an engine's, in Python. driver.c answers the same calls in C."""

import gc
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

import torch

from bench import devices
from bench.methods import METHODS
from bench.methods.seat import Details, Seat, Update, Venue
from bench.offloaders import OFFLOADERS
from bench.state import TrainingState, engine_weights
from bench.values import Tensors, Values, flip_a_bit
from bench.workloads import Boxes, Workload

Span = tuple[float, float, Details]


@dataclass(frozen=True)
class Match:
    """What every rank is told."""

    device: str
    workload: Workload
    methods: Sequence[str]
    venue: Venue


class _Rank:
    """It is called in this order: `hold`, `prepare`, and then `step` before each `update`."""

    _updates: dict[str, Update]

    def __init__(self, match: Match, rank: int, pipes: list[Connection]) -> None:
        self._match, self._rank, self._pipes = match, rank, pipes
        self._device = devices.DEVICES[match.device]()
        torch.set_grad_enabled(False)

    def step(self, version: int, method: str) -> None:
        self._version, self._method = version, method
        gc.freeze()  # so that no method's time includes a walk over the others' objects

    def update(self) -> Span:
        return self._time(self._updates[self._method])

    def idle(self, seconds: float) -> float:
        """Return the CPU time that the whole process uses while there is no update."""
        before = time.process_time()
        self._wait(seconds)
        return time.process_time() - before

    def _wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def _time(self, update: Update) -> Span:
        details = []
        return *devices.span(self._device, lambda: details.append(update())), details[0] or {}

    def _seat(self, boxes: Boxes, tensors: Tensors) -> Seat:
        match = self._match
        return Seat(
            self._device, match.workload, match.venue, self._rank, boxes, self._pipes, tensors
        )


class Trainer(_Rank):
    _state: TrainingState | None = None

    def hold(self) -> None:
        workload, methods = self._match.workload, self._match.methods
        self._device.take_place(self._rank, workload.trainers)
        seat = self._seat(workload.trainer_boxes(self._rank), {})
        homes = {home: home(seat) for home in {METHODS[method].home for method in methods}}
        self._seats = {name: replace(seat, tensors=homes[METHODS[name].home]) for name in methods}
        dtype = workload.trainer_dtype
        self._values = Values(seat.boxes, dtype, dtype, self._device.name)
        self._device.release_cache()

    def prepare(self) -> None:
        self._updates = {name: METHODS[name].trainer(seat) for name, seat in self._seats.items()}

    def step(self, version: int, method: str) -> None:
        super().step(version, method)
        tensors = self._state.tensors() if self._state else self._seats[method].tensors
        self._values.write(tensors, version)
        self._device.synchronize()

    def add_offloader(self, offloader: str, folder: str, with_optimizer: bool) -> None:
        """Only for a match of one method."""
        (seat,) = self._seats.values()
        self._state = TrainingState(seat.tensors)
        if with_optimizer:
            self._state.train()
        self._offloader = OFFLOADERS[offloader](self._state, self._device, folder)

    def offload_and_restore(self) -> None:
        self._offloader.offload()
        self._offloader.restore()

    def cycle(self) -> Span:
        """Make room for the engine's weights, refit, make room for its cache, and come back."""

        def work() -> Details | None:
            self._offloader.offload("grads", "optimizer", discard_grads=True)
            details = self._updates[self._method]()
            self._offloader.offload("params")
            self._offloader.restore()
            return details

        return self._time(work)

    def check_cycle(self) -> None:
        self._values.check(self._state.tensors("params", "optimizer"), self._version)
        if any(grad.any() or not grad.numel() for grad in self._state.tensors("grads").values()):
            raise AssertionError("the discarded gradients did not come back as zeros")


class Engine(_Rank):
    """All the methods write to the same weights, each update with a version of its own."""

    def hold(self) -> None:
        workload, device = self._match.workload, self._device.name
        self._device.take_place(self._rank, workload.engines)
        self._boxes = workload.engine_boxes(self._rank)
        self._weights = engine_weights(workload, self._boxes, device)
        self._values = Values(self._boxes, workload.trainer_dtype, workload.engine_dtype, device)
        self._values.write(self._weights, 0)

    def prepare(self) -> None:
        seat = self._seat(self._boxes, self._weights)
        self._updates = {name: METHODS[name].engine(seat) for name in self._match.methods}

    def corrupt(self) -> None:
        flip_a_bit(self._weights)

    def check(self) -> None:
        self._values.check(self._weights, self._version)

    def _wait(self, seconds: float) -> None:
        self._updates[self._method](wait=seconds)
