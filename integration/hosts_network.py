"""Hosts that are network namespaces, each with a veth pair to one bridge.

The bridge has a namespace of its own, so this machine's network is left as it is.
"""

import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

INTERFACE = "eth0"
SETTINGS = Path("/etc/netns")  # `ip netns exec` lays a namespace's files over those in /etc


class Traffic(NamedTuple):
    received: int
    sent: int

    def since(self, before: "Traffic") -> "Traffic":
        return Traffic(self.received - before.received, self.sent - before.sent)


def run(command: str) -> str:
    result = subprocess.run(command.split(), capture_output=True, text=True)
    if result.returncode:
        raise OSError(f"`{command}` failed: {result.stderr.strip()}")
    return result.stdout


def install() -> None:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if shutil.which("ip") and shutil.which("tc"):
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit("Please install iproute2, and run this as root")
    print("installing iproute2", flush=True)
    run("apt-get update -qq")
    run("env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq iproute2")


class Host:
    def __init__(self, name: str, number: int, switch: str) -> None:
        self.name, self.address = name, f"10.77.0.{number}"
        self.namespace = f"{switch}-{name}"
        self._switch, self._mac = switch, f"02:00:00:00:00:{number:02x}"

    def boot(self) -> None:
        run(f"ip netns add {self.namespace}")
        peer = f"peer name {INTERFACE} address {self._mac} netns {self.namespace}"
        self._on_switch(f"add name {self.name} up master hub type veth {peer}")
        run(f"ip -n {self.namespace} address add {self.address}/24 dev {INTERFACE}")
        for interface in ("lo", INTERFACE):
            run(f"ip -n {self.namespace} link set dev {interface} up")

    def command(self, *arguments: object) -> list[str]:
        return ["ip", "netns", "exec", self.namespace, *map(str, arguments)]

    def traffic(self) -> Traffic:
        [link] = json.loads(run(f"ip -n {self.namespace} -json -stats link show {INTERFACE}"))
        return Traffic(link["stats64"]["rx"]["bytes"], link["stats64"]["tx"]["bytes"])

    @contextlib.contextmanager
    def throttled(self, bytes_per_second: int) -> Iterator[None]:
        """Slow what the host receives."""
        place = f"dev {self.name} root"
        limit = f"tbf rate {bytes_per_second}bps burst 128k latency 200ms"
        run(f"tc -n {self._switch} qdisc add {place} {limit}")
        yield
        run(f"tc -n {self._switch} qdisc delete {place}")

    def cut(self) -> None:
        """Lose every packet, with no sign at either end."""
        self._on_switch(f"set dev {self.name} nomaster")

    def mend(self) -> None:
        self._on_switch(f"set dev {self.name} master hub")

    def kill_processes(self) -> None:
        """torchrun puts its workers in sessions of their own, so they are found by namespace."""
        while pids := run(f"ip netns pids {self.namespace}").split():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)

    def vanish(self) -> None:
        """As in a power cut: no peer is told, and `boot` brings back a host with no connections."""
        self._on_switch(f"delete dev {self.name}")
        self.remove()

    def remove(self) -> None:
        self.kill_processes()
        run(f"ip netns delete {self.namespace}")

    def _on_switch(self, change: str) -> None:
        run(f"ip -n {self._switch} link {change}")


def _write_names(host: Host, hosts: list[Host]) -> None:
    """As on Debian, a host takes its own name for a loopback address."""
    lines = [f"127.0.0.1 localhost {socket.gethostname()}"]
    lines += [f"{'127.0.1.1' if each is host else each.address} {each.name}" for each in hosts]
    (SETTINGS / host.namespace).mkdir(parents=True)
    (SETTINGS / host.namespace / "hosts").write_text("\n".join([*lines, ""]))


@contextlib.contextmanager
def _signals(handler: object) -> Iterator[None]:
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    former = {number: signal.signal(number, handler) for number in endings}
    try:
        yield
    finally:
        for number, previous in former.items():
            signal.signal(number, previous)


def _remove(switch: str, hosts: list[Host]) -> None:
    """Accepts a network that is half built."""
    for host in hosts:
        shutil.rmtree(SETTINGS / host.namespace, ignore_errors=True)
        with contextlib.suppress(OSError):
            host.remove()
    with contextlib.suppress(OSError):
        run(f"ip netns delete {switch}")


def _build(switch: str, hosts: list[Host]) -> None:
    try:
        run(f"ip netns add {switch}")
        run(f"ip -n {switch} link add name hub up type bridge")
        for host in hosts:
            _write_names(host, hosts)
            host.boot()
    except OSError as error:
        sys.exit(f"Making hosts needs root, with CAP_SYS_ADMIN and CAP_NET_ADMIN: {error}")


@contextlib.contextmanager
def network(*names: str) -> Iterator[list[Host]]:
    """Give a host for each name. They and their processes end with the block, however it ends."""
    install()
    switch = f"refit-{secrets.token_hex(4)}"
    hosts = [Host(name, number, switch) for number, name in enumerate(names, start=1)]
    with _signals(lambda number, _: sys.exit(128 + number)):
        try:
            _build(switch, hosts)
            yield hosts
        finally:
            with _signals(signal.SIG_IGN):
                _remove(switch, hosts)
