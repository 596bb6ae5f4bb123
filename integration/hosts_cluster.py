"""A trainer on two hosts and an engine on two more, and the checks on each update."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from hosts_jobs import Job, wait_until
from hosts_network import Host

SLOW_BYTES_PER_SECOND = 4 << 20
# Of the 8 MiB that an engine rank takes.
MIDWAY_BYTES, ALL_BYTES = 3 << 20, 8 << 20


class Cluster:
    def __init__(self, hosts: list[Host], folder: Path) -> None:
        self.hosts, self.version = hosts, 0
        self._folder = folder
        self._endpoint = f"tcp://{hosts[0].name}:29600"
        self._expected: dict[int, dict] = {}
        self.trainer = Job(hosts[:2], folder, "trainer", self._endpoint)
        self.restart_engine()
        self.trainer.await_start()

    def start_engine(self, name: str, hosts: list[Host]) -> Job:
        engine = Job(hosts, self._folder, "engine", self._endpoint, name)
        engine.await_start()
        return engine

    def start_server(self, host: Host) -> Job:
        server = Job([host], self._folder, "server", host.address)
        server.await_start()
        return server

    def restart_engine(self) -> None:
        self.engine = self.start_engine("split", self.hosts[2:])

    def train(self) -> None:
        earlier = self._expected.get(self.version)
        self.version += 1
        self._expected[self.version] = self.trainer.call("step", [1, 2])[0]
        assert self._expected[self.version] != earlier, "the step changed nothing"

    def begin_push(self) -> None:
        self.trainer.begin("push", self.version)

    def finish_push(self) -> dict:
        """Check that it succeeded on every rank, and that the engine is the trainer's."""
        reports = self.trainer.results()
        assert not any(report["error"] for report in reports), reports
        self.check_served(self.engine)
        return reports[0]

    def update(self) -> dict:
        self.train()
        self.begin_push()
        return self.finish_push()

    @contextlib.contextmanager
    def midway(self) -> Iterator[None]:
        """Begin an update, and enter when the last host has taken a part of its share."""
        self.train()
        host = self.hosts[-1]
        before = host.traffic()

        def taken() -> int:
            return host.traffic().since(before).received

        with host.throttled(SLOW_BYTES_PER_SECOND):
            self.begin_push()
            wait_until(lambda: taken() > MIDWAY_BYTES, "the update to get under way")
            yield
            assert taken() < ALL_BYTES, "the update was over before the fault"

    def check_failure(self, *peers: str) -> str:
        """Check that each trainer rank's push failed, naming its peer. Return rank 0's error."""
        errors = [report["error"] for report in self.trainer.results()]
        assert all(peer in error for peer, error in zip(peers, errors, strict=True)), errors
        return errors[0]

    def check_served(self, engine: Job) -> None:
        weights, answer = self._expected[self.version][len(engine.hosts)]
        held = [(rank["version"], rank["weights"]) for rank in engine.call("status")]
        assert held == [(self.version, digest) for digest in weights], (self.version, held)
        assert set(engine.call("answer")) == {answer}, "the engine's answer is not the reference"

    def whole_weights(self) -> list[str]:
        """The digest of an engine of one rank."""
        return self._expected[self.version][1][0]

    def check_torn_or_intact(self) -> list[str]:
        """After one failed update. Return each rank's state."""
        old = self.version - 1
        ranks = self.engine.call("status")
        for rank, weights in zip(ranks, self._expected[old][len(ranks)][0], strict=True):
            assert rank["state"] == "torn" or (rank["version"], rank["weights"]) == (old, weights)
        return [rank["state"] for rank in ranks]
