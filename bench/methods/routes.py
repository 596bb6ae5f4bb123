"""librefit, through its Python interface with default settings."""

import librefit

from bench.methods.seat import Seat, Update

TIMEOUT = 20  # so that a stall in one route leaves time for the other methods


def trainer(seat: Seat, route: str) -> Update:
    if route == "direct":
        librefit.share(seat.tensors)
    sender = librefit.Sender(seat.tensors, seat.endpoint, timeout=TIMEOUT)

    def update() -> int:
        report = sender.push()
        if report.routes[route] != report.bytes:
            raise AssertionError(f"expected the {route} route, not {report.routes}: {report.why}")
        return report.staging_bytes

    return update


def streamer(seat: Seat) -> Update:
    sender = librefit.Sender(None, seat.endpoint, timeout=TIMEOUT)
    return lambda: sender.push(tensors=iter(seat.tensors.items())).staging_bytes


def engine(seat: Seat) -> Update:
    receiver = librefit.Receiver(seat.tensors, seat.endpoint, timeout=TIMEOUT)
    return lambda: receiver.pull().staging_bytes
