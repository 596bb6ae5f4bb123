"""The ways to refit that are compared.

A method has a function for each side. It takes that side's seat, does its set-up, and returns the
function that runs one update, which in turn returns the bytes of staging that it used.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bench.methods import handles, packed, routes
from bench.methods.seat import Seat, Update


class Method(NamedTuple):
    trainer: Callable[[Seat], Update]
    engine: Callable[[Seat], Update]


METHODS = {
    "direct": Method(partial(routes.trainer, route="direct"), routes.engine),
    "bucket": Method(partial(routes.trainer, route="bucket"), routes.engine),
    "stream": Method(routes.streamer, routes.engine),
    "packed": Method(packed.Packer, packed.Unpacker),
    "handles": Method(handles.trainer, handles.engine),
    "packed-kept": Method(packed.Packer, partial(packed.Unpacker, keep_mapped=True)),
}
# What other projects ship. None of them keeps its buckets mapped between updates.
PEERS = ("packed", "handles")
