"""librefit, through its Python interface with default settings."""

import os
from collections.abc import Iterator
from typing import Any

import librefit
import torch

from bench.methods.seat import Details, Seat, Update
from bench.state import as_module, private_shards
from bench.values import Tensors

TIMEOUT = 20  # so that a stall in one route leaves time for the other methods

# What makes a receiver take a route that it would not choose on one machine.
_FORCED_BY = {"network": "REFIT_SHARED_MEMORY", "gather": "REFIT_PEER_ACCESS"}


def shards_in_region(seat: Seat) -> Tensors:
    shards = private_shards(seat.workload, seat.rank, seat.device.name)
    librefit.share(shards)
    return shards


def _weights(seat: Seat, ranks: int) -> object:
    if ranks == 1:
        return as_module(seat.tensors) if seat.workload.modules else seat.tensors
    return [
        librefit.Piece(name, seat.tensors[name], shape=box.shape, offset=box.offset)
        for name, box in seat.boxes.items()
    ]


def _settings(seat: Seat, method: str, route: str | None, ranks: int) -> dict[str, Any]:
    settings = {"rank": seat.rank, "world_size": ranks, "timeout": TIMEOUT}
    if route == "network":
        return settings | {"endpoint": f"tcp://127.0.0.1:{seat.venue.port}", "key": seat.venue.key}
    return settings | {"endpoint": seat.venue.endpoint(method)}


def _details(report: librefit.Report) -> Details:
    return {
        "staging_bytes": report.staging_bytes,
        "routes": dict(report.routes),
        "phases": report.phases,
    }


def _check_route(report: librefit.Report, route: str) -> None:
    """With `gather`, the bytes that are on a receiver's GPU already go by bucket."""
    if report.routes[route] < (1 if route == "gather" else report.bytes):
        raise AssertionError(f"expected the {route} route, not {report.routes}: {report.why}")


def trainer(
    seat: Seat, method: str, route: str, verify: bool = False, stream: bool = False
) -> Update:
    ranks = seat.workload.trainers
    source = None if stream else _weights(seat, ranks)
    settings = _settings(seat, method, route, ranks)
    sender = librefit.Sender(source, receivers=seat.workload.engines, **settings)

    def update() -> Details:
        report = sender.push(tensors=iter(seat.tensors.items()) if stream else None, verify=verify)
        _check_route(report, route)
        return _details(report)

    return update


def _delivered(seat: Seat) -> dict[str, Any]:
    """Return the receiver's arguments for an engine whose loader takes whole tensors."""
    dtype, device = seat.workload.engine_dtype, seat.device.name
    items = [librefit.Delivery(name, box.shape, dtype, device) for name, box in seat.boxes.items()]
    slices = {name: box.slices for name, box in seat.boxes.items()}

    def load(tensors: Iterator[tuple[str, torch.Tensor]]) -> None:
        for name, whole in tensors:
            seat.tensors[name].copy_(whole[slices[name]])

    return {"destination": items, "load": load}


def engine(seat: Seat, method: str, route: str | None = None, deliver: bool = False) -> Update:
    """The update may be given the seconds to wait for a push."""
    if route in _FORCED_BY:
        os.environ[_FORCED_BY[route]] = "0"
    ranks = seat.workload.engines
    arguments = _delivered(seat) if deliver else {"destination": _weights(seat, ranks)}
    receiver = librefit.Receiver(**arguments, **_settings(seat, method, route, ranks))

    def update(wait: float | None = None) -> Details | None:
        report = receiver.pull(wait)
        return report and _details(report)

    return update
