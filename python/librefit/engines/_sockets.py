"""The desk's sockets: a Unix socket beside an ipc:// endpoint, or a port of the kernel's choice."""

import contextlib
import ipaddress
import os
import socket
from pathlib import Path

from librefit.engines._orders import is_tcp

_IPC = "ipc://"
_PROBES = 6


def absolute(endpoint: str) -> str:
    """Spell the endpoint so that it means the same in a server's working folder."""
    is_ipc = endpoint.startswith(_IPC)
    return _IPC + os.path.abspath(endpoint.removeprefix(_IPC)) if is_ipc else endpoint


def tcp_endpoint(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def _host_and_port(endpoint: str) -> tuple[str, int]:
    host, _, port = endpoint.removeprefix("tcp://").rpartition(":")
    return "0.0.0.0" if host == "*" else host.strip("[]"), int(port)


def listen(endpoint: str, rank: int) -> tuple[socket.socket, str]:
    """Return a listener, and its address. This rank's `Sender` must hold the endpoint."""
    if is_tcp(endpoint):
        return _listen_on_port(*_host_and_port(endpoint))
    address = f"{endpoint}+{rank}n"
    unlink(address)  # what a killed trainer left
    with contextlib.ExitStack() as undo:
        listener = undo.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address.removeprefix(_IPC))
        os.chmod(listener.getsockname(), 0o600)
        listener.listen(socket.SOMAXCONN)
        undo.pop_all()
    return listener, address


def unlink(address: str) -> None:
    if not is_tcp(address) and (path := Path(address.removeprefix(_IPC))).is_socket():
        path.unlink(missing_ok=True)


def _listen_on_port(host: str, port: int) -> tuple[socket.socket, str]:
    """Listen where the rank's `Sender` does: at the address by which it reaches rank 0."""
    places = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    family, *_, leader = min(places, key=lambda place: place[0] != socket.AF_INET)
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(leader)  # sends nothing, but picks the route
        own = probe.getsockname()[0]
    if own == leader[0] or ipaddress.ip_address(own).is_loopback:
        own = host
    # A machine often takes its own name for a loopback address, which no other could reach.
    bound = "" if _is_name(own) else own
    listener = socket.create_server((bound, 0), family=family, backlog=socket.SOMAXCONN)
    return listener, tcp_endpoint(own, listener.getsockname()[1])


def _is_name(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host != "localhost"
    return False


def dial(address: str, patience: int) -> socket.socket:
    """The connection fails once the other host has been silent for `patience` seconds."""
    with contextlib.ExitStack() as undo:
        if is_tcp(address):
            line = undo.enter_context(socket.create_connection(_host_and_port(address), patience))
            _keep_alive(line, patience)
        else:
            line = undo.enter_context(socket.socket(socket.AF_UNIX))
            line.settimeout(patience)
            line.connect(address.removeprefix(_IPC))
        undo.pop_all()
    return line


def _keep_alive(line: socket.socket, patience: int) -> None:
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
        line.setsockopt(socket.IPPROTO_TCP, option, max(patience // _PROBES, 1))
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience * 1000)


def shut(line: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    """Unlike `close`, this wakes other threads, and works even if a forked child has the socket."""
    with contextlib.suppress(OSError):
        line.shutdown(how)
