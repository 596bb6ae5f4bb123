"""The trainer's ranks, taking each step of a refit together."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

from librefit._errors import PeerError

_Result = TypeVar("_Result")


class Team:
    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        distributed = dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank(group) if distributed else 0
        self.size = dist.get_world_size(group) if distributed else 1
        self._group = group

    def together(self, step: Callable[[], _Result]) -> list[_Result]:
        """Run the step and return every rank's result. If it fails on one, it fails on all."""
        try:
            result = step()
        except Exception as error:
            self._gather((None, f"{type(error).__name__}: {error}"))
            raise
        outcomes = self._gather((result, ""))
        for rank, (_, failure) in enumerate(outcomes):
            if failure:
                raise PeerError(f"trainer rank {rank} failed: {failure}")
        return [result for result, _ in outcomes]

    def _gather(self, outcome: tuple[Any, str]) -> list[tuple[Any, str]]:
        outcomes = [outcome] * self.size
        if self.size > 1:
            try:
                dist.all_gather_object(outcomes, outcome, self._group)
            except RuntimeError as error:
                raise PeerError(f"the trainer's ranks lost one another: {error}") from error
        return outcomes
