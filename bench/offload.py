"""Offload and restore of params, gradients and AdamW's moments, beside the raw link."""

import functools
from statistics import median
from typing import NamedTuple

import torch

from bench import devices
from bench.figures import record, record_ratio
from bench.offloaders import OFFLOADERS
from bench.options import Options, measure_each
from bench.processes import Remote
from bench.shelves import Shelf
from bench.state import TrainingState, private_shards
from bench.values import Values, flip_a_bit
from bench.workloads import TRAINING, Workload

LINK_BYTES = 2 << 30


class Trip(NamedTuple):
    """Seconds for each byte, out and back."""

    out: float
    back: float


class Holder:
    """The process whose state is offloaded."""

    def __init__(self, options: Options, workload: Workload, offloader: str) -> None:
        self._options, self._device = options, devices.DEVICES[options.device]()
        self._state = TrainingState(private_shards(workload, 0, options.device))
        self._state.train()
        dtype = workload.trainer_dtype
        self._values = Values(workload.trainer_boxes(0), dtype, dtype, options.device)
        self._bytes = sum(tensor.nbytes for tensor in self._state.tensors().values())
        # Done once here, so that the code which this loads is not counted as part of the copy.
        self._values.write(self._state.tensors(), 0)
        self._values.check(self._state.tensors(), 0)
        self._spilled_before = self._device.spilled_bytes(options.folder)
        self._offloader = OFFLOADERS[offloader](self._state, self._device, options.folder)

    def size(self) -> int:
        return self._bytes

    def trip(self, version: int) -> Trip:
        self._values.write(self._state.tensors(), version)
        out = devices.seconds(self._device, self._offloader.offload)
        back = devices.seconds(self._device, self._offloader.restore)
        if self._options.corrupt:
            flip_a_bit(self._state.tensors())
        self._values.check(self._state.tensors(), version)
        return Trip(out / self._bytes, back / self._bytes)

    def memory(self) -> tuple[float, float]:
        """Return the memory released and the size of the copy, as shares of the state."""
        self._device.release_cache()
        before = self._device.used_bytes()
        self._offloader.offload()
        released = before - self._device.used_bytes()
        spilled = self._device.spilled_bytes(self._options.folder) - self._spilled_before
        self._offloader.restore()
        return released / self._bytes, spilled / self._bytes

    def link_trip(self) -> Trip:
        """Move one large tensor: by a pinned copy from a GPU, or through a file from the host."""
        link, shelf = self._link

        def put() -> None:
            shelf.put("link", link)
            shelf.settle()

        out = devices.seconds(self._device, put)
        back = devices.seconds(self._device, lambda: shelf.take("link", link))
        return Trip(out / link.nbytes, back / link.nbytes)

    @functools.cached_property
    def _link(self) -> tuple[torch.Tensor, Shelf]:
        size = min(self._bytes, LINK_BYTES)
        link = torch.full((size,), 0xA5, dtype=torch.uint8, device=self._device.name)
        return link, self._device.shelf(self._options.folder, pinned=True)


def compare(options: Options) -> None:
    measures = {"librefit": _ours, "tensor by tensor": _tensor_by_tensor}
    trips = measure_each(measures, lambda name: measures[name](options))
    if len(trips) == len(measures):
        ratio = sum(trips["tensor by tensor"]) / sum(trips["librefit"])
        record_ratio("tensor by tensor / librefit", ratio)


def _ours(options: Options) -> Trip:
    with Remote(Holder, options, TRAINING.scaled(options.scale), "librefit") as holder:
        size = holder.call("size")
        record("state", size / 1e9, "GB")
        record("librefit, first offload", 1e3 * size * holder.call("trip", 1).out, "ms")
        _record_memory(*holder.call("memory"))
        holder.call("link_trip")
        rounds = [(holder.call("trip", v), holder.call("link_trip")) for v in options.versions(2)]
    trips, link_trips = zip(*rounds, strict=True)
    ours, link = _record_rates("librefit", trips), _record_rates("link", link_trips)
    record_ratio("offload rate / link", link.out / ours.out)
    record_ratio("restore rate / link", link.back / ours.back)
    record_ratio("round trip rate / link", sum(link) / sum(ours))
    return ours


def _tensor_by_tensor(options: Options) -> Trip:
    with Remote(Holder, options, TRAINING.scaled(options.scale), "pageable") as holder:
        holder.call("trip", 1)
        trips = [holder.call("trip", version) for version in options.versions(2)]
    return _record_rates("tensor by tensor", trips)


def _record_memory(released: float, spilled: float) -> None:
    record_ratio("memory released / state", released)
    # The copy cannot be much smaller than the state, so such a reading has missed it.
    record_ratio("size of the copy / state", spilled if spilled >= 0.9 else None)


def _record_rates(name: str, trips: list[Trip]) -> Trip:
    trip = Trip(*map(median, zip(*trips, strict=True)))
    record(f"{name}, out", 1e-9 / trip.out, "GB/s")
    record(f"{name}, back", 1e-9 / trip.back, "GB/s")
    return trip
