"""tcp:// endpoints: keys, strangers, mixed routes, and replicas that come and go."""

import logging
import os
import socket
import struct
import subprocess
import sys
import threading

import librefit
import mock_peers as wire
import pytest
import zmq
from helpers import (
    KEY,
    MIB,
    attempt,
    blank,
    eventually,
    holds,
    model,
    open_descriptors,
    step,
    tcp_endpoint,
    update,
)
from librefit import PeerError, UsageError
from test_command import REFIT

pytestmark = pytest.mark.usefixtures("network")

SHAPES = {"w": (700, 1024), "b": (9,)}
BYTES = 2 * (700 * 1024 + 9)
GREETING = struct.Struct("<8sQQQQ32s")


def port_of(endpoint):
    return int(endpoint.rpartition(":")[2])


def knock(rig):
    """Connect to the sender's port, and return the connection and the fields of its greeting."""
    line = rig.stack.enter_context(socket.create_connection(("127.0.0.1", port_of(rig.endpoint))))
    return line, GREETING.unpack(line.recv(GREETING.size, socket.MSG_WAITALL))


def test_one_update_mixes_routes(rig, monkeypatch):
    far = blank(SHAPES)
    receivers = [rig.receiver(far, engine="far")]
    monkeypatch.delenv("REFIT_SHARED_MEMORY")
    near, trainer = blank(SHAPES), model(SHAPES)
    receivers.append(rig.receiver(near, engine="near"))
    librefit.share([trainer["w"]])
    report, over_tcp, _ = update(rig.sender(trainer, receivers=2), *receivers)
    assert report.routes == {"network": BYTES, "direct": BYTES - 18, "bucket": 18}
    assert "TCP" in over_tcp.why
    assert holds(far, 1)
    assert holds(near, 1)


@pytest.mark.parametrize("host", ["localhost", "[::1]", "*", "127.0.0.2", socket.gethostname()])
def test_ways_to_name_the_host(rig, host):
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]*") or "0.0.0.0", 0)[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        pytest.skip(f"this machine cannot listen at {host}: {error}")
    rig.endpoint = f"tcp://{host}:{port_of(rig.endpoint)}"
    engine = blank(SHAPES)
    update(*rig.ranks([{name: tensor} for name, tensor in model(SHAPES).items()], [engine]))
    assert holds(engine, 1)


@pytest.mark.parametrize(
    ("endpoint", "cause"),
    [
        ("tcp://127.0.0.1", "host and port"),
        ("tcp://:29600", "host and port"),
        ("tcp://::1:29600", "host and port"),
        ("tcp://127.0.0.1:0", "1 to 65535"),
        ("tcp://127.0.0.1:65536", "1 to 65535"),
        ("tcp://127.0.0.1:29600/refit", "1 to 65535"),
        ("tcp://no such host:29600", "looking up"),
    ],
)
def test_a_bad_endpoint_is_named(endpoint, cause):
    with pytest.raises(UsageError, match=cause):
        librefit.Receiver(blank(SHAPES), endpoint)


@pytest.mark.parametrize("key", [None, "", "password", KEY[:-1], KEY + "0", KEY[:-1] + "g"])
def test_tcp_needs_a_proper_key_and_no_message_repeats_it(rig, monkeypatch, key):
    monkeypatch.delenv("REFIT_KEY")
    for open_peer in (rig.sender, rig.receiver):
        with pytest.raises(UsageError, match="refit keygen") as caught:
            open_peer(model(SHAPES), key=key)
        assert not key or key not in str(caught.value)


def test_a_key_works_as_keygen_prints_it_and_as_people_save_it(rig):
    first, second = (subprocess.check_output([REFIT, "keygen"]) for _ in range(2))
    assert first != second
    retyped = f" {first.decode().strip().upper()}\r\n"
    update(rig.sender(model(SHAPES), key=first), rig.receiver(blank(SHAPES), key=retyped))


def test_a_receiver_with_another_key_is_told_so_and_disturbs_nobody(rig):
    sender, stranger = rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES), key="f" * 64)
    with pytest.raises(UsageError, match="another key"):
        stranger.pull(wait=10)
    assert update(sender, rig.receiver(blank(SHAPES)))[0].receivers == 1


@pytest.mark.parametrize("client", ["the key", "another key", "no encryption"])
def test_only_a_client_that_holds_the_key_is_heard(rig, client):
    """All that a caller is told in the greeting does not get it an offer."""
    sender, receiver = rig.sender(model(SHAPES), timeout=1), rig.receiver(blank(SHAPES))
    _, (_, protocol, link_id, port, _, server_key) = knock(rig)
    dealer = rig.stack.enter_context(zmq.Context.instance().socket(zmq.DEALER))
    dealer.linger, dealer.routing_id = 0, struct.pack("<Q", link_id)
    if client != "no encryption":
        keys = (server_key, bytes.fromhex(KEY)) if client == "the key" else zmq.curve_keypair()
        dealer.curve_publickey, dealer.curve_secretkey = keys
        dealer.curve_serverkey = server_key
    dealer.connect(f"tcp://127.0.0.1:{port}")
    dealer.send(wire.encode(wire.JOIN, 0, protocol, 0, 1, "caller"))
    rig.settle()
    outcome = attempt(sender, receiver)[0]
    admitted = client == "the key"
    assert bool(dealer.poll(100)) == admitted
    assert isinstance(outcome, librefit.RefitTimeout if admitted else librefit.Report)


def test_callers_that_are_not_peers_leave_nothing_behind(rig):
    sender, receiver = rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES))
    update(sender, receiver)
    before = open_descriptors()
    for _ in range(300):
        knock(rig)[0].close()
    assert open_descriptors() < before + 100
    for text in (b"GET / HTTP/1.1\r\n\r\n", os.urandom(5000)):
        with knock(rig)[0] as line:
            line.sendall(text)
    eventually(lambda: update(sender, receiver) and open_descriptors() <= before)


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [
        (b"220 this is some other service, and it speaks first".ljust(100), "not a librefit"),
        (GREETING.pack(b"librefit", 99, 1, 1, 1, b""), "speaks protocol 99"),
    ],
)
def test_something_else_at_the_port_is_named(rig, greeting, cause):
    server = rig.stack.enter_context(socket.create_server(("127.0.0.1", port_of(rig.endpoint))))
    receiver = rig.receiver(blank(SHAPES))
    threading.Thread(target=lambda: server.accept()[0].sendall(greeting)).start()
    with pytest.raises(PeerError, match=cause):
        receiver.pull(wait=10)


def test_a_live_port_is_never_taken_over_and_a_closed_one_is_free_at_once(rig):
    receiver = rig.receiver(blank(SHAPES))
    for _ in range(3):
        with rig.sender(model(SHAPES)) as sender:
            with pytest.raises(UsageError, match="in use"):
                rig.sender(model(SHAPES))
            update(sender, receiver)


def test_a_receivers_mirrors_fit_one_ranks_staging_however_many_ranks_send(rig):
    shapes = {f"w{rank}": (2048, 1024) for rank in range(6)}
    engine = blank(shapes)
    reports = update(*rig.ranks([{name: t} for name, t in model(shapes).items()], [engine]))
    assert holds(engine, 1)
    assert all(0 < report.staging_bytes <= MIB for report in reports)


def test_replicas_join_leave_and_restart_between_updates(rig, caplog):
    caplog.set_level(logging.INFO, "librefit")
    trainer = model(SHAPES)
    sender, engines = rig.sender(trainer), {}

    def start(name):
        halves = [{key: tensor} for key, tensor in blank(SHAPES).items()]
        engines[name] = [
            (half, rig.receiver(half, engine=name, rank=rank, world_size=2))
            for rank, half in enumerate(halves)
        ]

    def stop(name):
        for _, receiver in engines.pop(name):
            receiver.close()

    changes = [(start, "a"), (start, "b"), (stop, "a"), (start, "a"), (stop, "b")]
    for version, (change, name) in enumerate(changes, start=1):
        change(name)
        rig.settle()
        step(trainer, version)
        ranks = [rank for engine in engines.values() for rank in engine]
        assert update(sender, *(receiver for _, receiver in ranks))[0].receivers == len(ranks)
        assert all(holds(half, version) and peer.version == version for half, peer in ranks)
    assert caplog.messages.count("receiver rank 1 of engine 'a' joined from another host") == 2
    assert "receiver rank 0 of engine 'b' closed" in caplog.messages
    assert f"found a sender at {rig.endpoint}, on another host" in caplog.messages


def test_two_jobs_with_one_key_stay_apart(rig):
    engines = [blank(SHAPES), blank(SHAPES)]
    peers = []
    for version, engine in enumerate(engines, start=1):
        rig.endpoint = tcp_endpoint()
        peers += [rig.sender(model(SHAPES, version)), rig.receiver(engine)]
    update(*peers)
    assert holds(engines[0], 1)
    assert holds(engines[1], 2)


OPEN_WITH_FEW_PORTS = """
import fcntl, pathlib, socket, struct, librefit
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up
pathlib.Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("40000 40005")
for port in range(40000, 40006):
    def sender(rank):
        return librefit.Sender({}, f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    with sender(1), sender(0):
        print(port)
"""


def test_no_rank_takes_the_endpoints_port_before_rank_0_does():
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("making a network namespace needs root")
    command = ["unshare", "--net", sys.executable, "-c", OPEN_WITH_FEW_PORTS]
    assert len(subprocess.check_output(command).split()) == 6
