"""The stated limits hold, for the caller's arguments and for what a peer sends."""

import socket
import struct

import librefit
import mock_peers as wire
import pytest
import torch
from helpers import blank, model, together, untouched, update
from librefit import PeerError, Piece, UsageError
from mock_peers import MockReceiver, MockSender

SHAPES = {"w": (256,)}
ONE = torch.zeros(1, dtype=torch.uint8)
GIB = 1 << 30

# Each gives a peer's tensors and options for a size.
ARGUMENTS = {
    "dimensions": (8, lambda n: ({"w": ONE.view((1,) * n)}, {})),
    "tensor bytes": (1 << 48, lambda n: ([Piece("w", ONE, shape=(n,), offset=(0,))], {})),
    "name": (1024, lambda n: ({"w" * n: ONE}, {})),
    "pattern": (1024, lambda n: ({"w": ONE}, {"skip": "x" * n})),
    "ranks": (4096, lambda n: ({"w": ONE}, {"rank": 0, "world_size": n})),
    "patterns": (4096, lambda n: ({"w": ONE}, {"skip": [f"x{i}" for i in range(n)]})),
}


def push_to_nobody(rig, tensors, options):
    with rig.sender(tensors, timeout=0.05, **options) as sender:
        sender.push()


@pytest.mark.parametrize("limit", ARGUMENTS)
def test_an_argument_may_reach_its_limit_but_not_pass_it(rig, limit):
    most, arguments = ARGUMENTS[limit]
    with pytest.raises(librefit.RefitTimeout):
        push_to_nobody(rig, *arguments(most))
    with pytest.raises(UsageError):
        push_to_nobody(rig, *arguments(most + 1))


def test_too_many_pieces_or_only_patterns_are_refused(rig):
    with pytest.raises(UsageError, match="1000000"):
        push_to_nobody(rig, [Piece("w", ONE)] * 1_000_001, {})
    with pytest.raises(UsageError, match="too many patterns"):
        rig.sender({"w": ONE}).push(only=[f"x{i}" for i in range(4097)])


def piece(name="w", shape=(1,)):
    return (name, wire.U8, 0, len(shape), *shape, *(0,) * len(shape), *(1,) * len(shape), 0, 0)


def layout(pieces, count=1, skip=()):
    return wire.encode(len(skip), *skip, 0, 0, count) + wire.encode(*pieces) * count


LAYOUTS = {
    "dimensions": (8, lambda n: layout(piece(shape=(1,) * n))),
    "tensor bytes": (1 << 24, lambda n: layout(piece(shape=(1 << 24, n)))),
    "name": (1024, lambda n: layout(piece("w" * n))),
    "pattern": (1024, lambda n: layout(piece(), skip=["x" * n])),
    "patterns": (4096, lambda n: layout(piece(), skip=[f"x{i}" for i in range(n)])),
    "pieces": (1_000_000, lambda n: layout(piece(shape=()), n)),
}


@pytest.mark.parametrize("excess", [0, 1])
@pytest.mark.parametrize("limit", LAYOUTS)
def test_a_senders_layout_may_reach_a_limit_but_not_pass_it(rig, limit, excess):
    most, fields = LAYOUTS[limit]
    engine = blank(SHAPES, torch.uint8)
    receiver = rig.receiver(engine)
    mock = MockSender(rig)

    def describe():
        mock.offer()
        head = wire.encode(wire.LAYOUT, mock.TICKET, mock.LEASE, 8, *wire.NO_CARD)
        mock.send_raw(head + fields(most + excess))
        mock.expect(wire.FAILED if excess else wire.CLAIM)
        mock.close()

    error, failure = together(receiver.pull, describe)
    assert failure is None
    assert isinstance(error, PeerError)
    assert untouched(engine["w"])


def test_an_offer_from_too_many_ranks_is_refused(rig):
    receiver = rig.receiver(blank(SHAPES))
    mock = MockSender(rig)

    def offer():
        rig.settle()
        mock.send(wire.OFFER, mock.TICKET, 1, 0, 1, 0, 0, 0, 4097, *(mock.TICKET, 7, "", 0) * 4097)

    assert "malformed offer" in str(together(receiver.pull, offer)[0])


@pytest.mark.parametrize("place", [(0, 4097, "mock"), (4096, 4096, "mock"), (0, 1, "m" * 1025)])
def test_an_engine_past_a_limit_is_not_seated(rig, place):
    sender, receiver = rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES))
    mock = MockReceiver(rig)
    mock.send(wire.JOIN, 0, 3, *place)
    rig.settle()
    update(sender, receiver)
    assert "malformed introduction" in mock.expect(wire.FAILED)[-1]


def hangs_up(line, seconds):
    line.settimeout(seconds)
    try:
        while line.recv(1000):
            pass
    except TimeoutError:
        return False
    return True


@pytest.mark.parametrize("excess", [0, 1])
def test_a_message_past_a_gibibyte_is_refused_on_its_header(rig, excess):
    """This speaks ZeroMQ's own protocol, RFC 23, so that no such message has to be made."""
    sender = rig.sender(model(SHAPES))
    line = rig.stack.enter_context(socket.socket(socket.AF_UNIX))
    line.connect(rig.endpoint.removeprefix("ipc://"))
    ready = b"\x05READY\x0bSocket-Type" + struct.pack(">I", 6) + b"DEALER"
    line.sendall((b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0"))
    line.sendall(bytes([4, len(ready)]) + ready)
    heard = b""
    while b"READY" not in heard:
        heard += line.recv(1000)
    line.sendall(struct.pack(">BQ", 2, GIB + excess))
    assert hangs_up(line, 10 if excess else 0.3) == bool(excess)
    update(sender, rig.receiver(blank(SHAPES)))
