"""Jobs that torchrun launches, one rank to a host, and calls on their ranks."""

import itertools
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path

from hosts_network import INTERFACE, Host

PATIENCE = 300
RANKS_SCRIPT = Path(__file__).with_name("hosts_ranks.py")
VARIABLES = {"GLOO_SOCKET_IFNAME": INTERFACE, "OMP_NUM_THREADS": "1"}

_ports = itertools.count(29500)


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


class Job:
    """The calls go over Unix sockets, so they neither count as traffic nor suffer from a cut."""

    def __init__(self, hosts: list[Host], folder: Path, role: str, *arguments: object) -> None:
        self.hosts, self._port = hosts, next(_ports)
        self._stem = folder / f"{role}-{self._port}"
        self._lines: list[Connection] = []
        self._listeners = [
            socket.create_server(f"{self._stem}.{rank}", family=socket.AF_UNIX)
            for rank in range(len(hosts))
        ]
        self._agents = [self._launch(rank, role, *arguments) for rank in range(len(hosts))]

    def _launch(self, rank: int, *arguments: object) -> subprocess.Popen:
        command = self.hosts[rank].command(
            *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 1),
            *("--nnodes", len(self.hosts), "--node-rank", rank),
            *("--master-addr", self.hosts[0].address, "--master-port", self._port),
            *(RANKS_SCRIPT, self._stem, *arguments),
        )
        with open(f"{self._stem}.{rank}.log", "w") as log:
            return subprocess.Popen(command, env=os.environ | VARIABLES, stdout=log, stderr=log)

    def await_start(self) -> None:
        def have_called() -> bool:
            assert all(agent.poll() is None for agent in self._agents), "torchrun ended"
            return len(wait(self._listeners, 0)) == len(self._listeners)

        wait_until(have_called, f"{self._stem.name} to start")
        for listener in self._listeners:
            with listener:
                self._lines.append(Connection(listener.accept()[0].detach()))

    def begin(self, method: str, *arguments: object) -> None:
        for line in self._lines:
            line.send((method, arguments))

    def results(self) -> list:
        assert all(line.poll(PATIENCE) for line in self._lines), f"{self._stem.name} is stuck"
        return [line.recv() for line in self._lines]

    def call(self, method: str, *arguments: object) -> list:
        self.begin(method, *arguments)
        return self.results()


def print_logs(folder: Path) -> None:
    for log in sorted(folder.glob("*.log")):
        print(f"--- {log.name}", *log.read_text().splitlines()[-20:], sep="\n", file=sys.stderr)
