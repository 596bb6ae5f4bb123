"""The ways to refit from Python that are compared.

A method has a function for each side. It takes that side's seat, does its set-up, and returns the
function that runs one update.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bench.methods import checkpoint, handles, packed, planned, routes
from bench.methods.seat import Seat, Update
from bench.state import private_shards
from bench.values import Tensors

Home = Callable[[Seat], Tensors]


def _private(seat: Seat) -> Tensors:
    return private_shards(seat.workload, seat.rank, seat.device.name)


class Method(NamedTuple):
    trainer: Callable[[Seat], Update]
    engine: Callable[[Seat], Update]
    home: Home = _private
    """Makes the trainer's tensors. Methods that have the same home read the same ones."""


def _ours(name: str, route: str, deliver: bool = False, **how: bool) -> dict[str, Method]:
    trainer = partial(routes.trainer, method=name, route=route, **how)
    engine = partial(routes.engine, method=name, route=route, deliver=deliver)
    return {
        name: Method(trainer, engine, routes.shards_in_region if route == "direct" else _private)
    }


_PACKED_KEPT = Method(packed.Packer, partial(packed.Unpacker, keep_mapped=True))

METHODS = {
    **_ours("direct", "direct"),
    **_ours("bucket", "bucket"),
    **_ours("stream", "bucket", stream=True),
    **_ours("delivery", "bucket", deliver=True),
    **_ours("delivery-direct", "direct", deliver=True),
    **_ours("verify", "direct", verify=True),
    **_ours("network", "network"),
    **_ours("nccl", "gather"),
    "command": Method(
        partial(checkpoint.pusher, method="command"),
        partial(routes.engine, method="command"),
        checkpoint.saved_tensors,
    ),
    "packed": Method(packed.Packer, packed.Unpacker),
    "handles": Method(handles.trainer, handles.engine),
    "packed-kept": _PACKED_KEPT,
    "gather": _PACKED_KEPT,  # its name in the table, whose trainers may have several ranks
    "snapshot": Method(planned.snapshot_trainer, planned.shared_engine),
    "mapped": Method(planned.mapped_trainer, planned.shared_engine, planned.mapped_shards),
    "broadcast": Method(planned.broadcast_trainer, planned.broadcast_engine),
    "safetensors": Method(checkpoint.announcer, checkpoint.loader, checkpoint.saved_tensors),
}
# What other projects ship for one GPU. None of them keeps its buckets mapped between updates.
PEERS = ("packed", "handles")
