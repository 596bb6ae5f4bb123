"""The processes of a trainer and an engine, and how they are taken through an update."""

import contextlib
import secrets
import socket
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.methods.seat import Venue
from bench.options import Options
from bench.processes import Program, Remote, call_all, context, finish_all
from bench.race import Lap
from bench.ranks import Engine, Match, Trainer
from bench.workloads import Workload


@dataclass(frozen=True)
class Team:
    options: Options
    trainers: Sequence[Remote | Program]
    engines: Sequence[Remote | Program]

    def refit(self, method: str, version: int, action: str = "update") -> Lap:
        """Change every weight, time from the first push to the last return, and check every bit."""
        call_all([*self.trainers, *self.engines], "step", version, method)
        pulls = [engine.begin("update") for engine in self.engines]
        pushes = [trainer.begin(action) for trainer in self.trainers]
        starts, ends, details = zip(*finish_all(*pushes, *pulls), strict=True)
        if self.options.corrupt:
            call_all(self.engines[-1:], "corrupt")
        call_all(self.engines, "check")
        return Lap(
            max(ends) - min(starts[: len(pushes)]),
            max(each.get("staging_bytes", 0) for each in details),
            details[0].get("routes", {}),
            details[0].get("phases", {}),
        )

    def idle(self, method: str, seconds: float) -> dict[str, float]:
        """Return the share of a core that each side uses, while receivers wait in `pull`."""
        everyone = [*self.trainers, *self.engines]
        call_all(everyone, "step", 0, method)
        shares = [used / seconds for used in call_all(everyone, "idle", seconds)]
        senders = len(self.trainers)
        return {"sender": max(shares[:senders]), "receiver": max(shares[senders:])}


@contextlib.contextmanager
def _venue(options: Options) -> Iterator[Venue]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Venue(Path(folder), port, secrets.token_hex(32), options.build)


@contextlib.contextmanager
def in_python(options: Options, workload: Workload, methods: Sequence[str]) -> Iterator[Team]:
    """Start fresh processes, so that no team pays for another's memory or mistakes.

    The trainer takes its memory first: the largest models fit in 80 GB twice, but not three times.
    """
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        match = Match(options.device, workload, methods, enter(_venue(options)))
        mesh = [
            [tuple(map(enter, context.Pipe())) for _ in range(workload.engines)]
            for _ in range(workload.trainers)
        ]
        trainers = [
            enter(Remote(Trainer, match, rank, [near for near, _ in pipes]))
            for rank, pipes in enumerate(mesh)
        ]
        engines = [
            enter(Remote(Engine, match, rank, [far for _, far in pipes]))
            for rank, pipes in enumerate(zip(*mesh, strict=True))
        ]
        call_all(trainers, "hold")
        call_all(engines, "hold")
        call_all([*trainers, *engines], "prepare")
        yield Team(options, trainers, engines)


@contextlib.contextmanager
def in_c(options: Options, workload: Workload, route: str) -> Iterator[Team]:
    """The workload must be a `Stack` in bf16, with one rank a side."""
    driver, model = options.build / "bench/driver", workload.model
    plugin = options.build / "plugin/librefit_plugin.so"
    with _venue(options) as venue:
        arguments = venue.endpoint(route), model.count, model.rows, model.columns
        with (
            Program(driver, "send", route, *arguments) as trainer,
            Program(driver, "receive", plugin, *arguments) as engine,
        ):
            yield Team(options, [trainer], [engine])
