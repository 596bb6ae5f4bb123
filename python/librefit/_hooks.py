"""What the C side asks of Python during an update."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from librefit import _delivery, _dtensor, _native, _storage
from librefit._delivery import Delivery, Loader
from librefit._errors import UsageError
from librefit._pieces import Source, check_entry, is_function
from librefit._survey import Survey, check_memory

_END = object()
_logger = logging.getLogger("librefit")
_logger.addHandler(logging.NullHandler())


def as_patterns(given: str | Iterable[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


class Hooks:
    stream = staticmethod(_storage.current_stream)
    log = staticmethod(_logger.log)

    def __init__(self, source: Source | None, skip: str | Iterable[str] | None) -> None:
        if isinstance(source, Iterator):
            raise UsageError(
                "an iterator can be read only once; give a dict, a list or a function, or send it "
                "as a stream with `push(tensors=...)`"
            )
        self.patterns = as_patterns(skip)
        self.survey = Survey(source, self.patterns)
        self.look = self.survey.look
        # A function may be costly or collective, so it is called only for updates.
        self.first_pieces = None if is_function(source) else self.look()[1]


class SenderHooks(Hooks):
    def __init__(self, source: Source | None, skip: str | Iterable[str] | None) -> None:
        super().__init__([] if source is None else source, skip)
        self.stream_of_tensors: Iterator[Any] = iter(())

    def next(self) -> _native.InPlace | None:
        if (item := next(self.stream_of_tensors, _END)) is _END:
            return None
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise UsageError(f"a stream must give (name, tensor) pairs, not {type(item).__name__}")
        name, tensor = item
        check_entry(name, tensor)
        if _dtensor.unwrap(tensor)[1] is not None:
            raise UsageError(f"'{name}' is a DTensor; give a stream its `full_tensor()`")
        check_memory(name, tensor)
        return name, tensor, tuple(tensor.shape), (0,) * tensor.ndim


class ReceiverHooks(Hooks):
    def __init__(
        self,
        destination: Source | None,
        skip: str | Iterable[str] | None,
        loader: Loader | None,
        device: torch.device | str,
    ) -> None:
        self.offered: dict[str, Delivery] | None = {}
        self.streaming = False
        self._everything: list[Delivery] = []
        self._loader, self._rest = loader, _delivery.Rest(device)
        self._buffers = _delivery.Buffers()
        wants_everything = destination is None and loader is not None
        super().__init__(self._everything if wants_everything else destination, skip)

    def announce(self, tensors: list[_native.Offered] | None, streams: bool) -> None:
        self.streaming = streams
        if tensors is None:
            self.offered, self._everything[:] = None, [self._rest]
            return
        deliveries = [_delivery.read_offered(tensor, self._rest.device) for tensor in tensors]
        if deliveries != self._everything:
            self.offered, self._everything[:] = {each.name: each for each in deliveries}, deliveries

    def load(self, peer: _native.Peer) -> None:
        assert self._loader is not None
        try:
            self._loader(_delivery.deliver(self.survey.deliveries, peer, self._buffers))
        finally:
            self._buffers.rest()
