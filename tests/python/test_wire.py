"""Nothing from the wire is trusted: bad messages are refused, and the next update works."""

import os
import pickle

import mock_peers as wire
import pytest
import torch
from helpers import blank, holds, model, together, untouched, update
from librefit import PeerError, RefitError
from mock_peers import MockReceiver, MockSender

SHAPES = {"w": (256,)}
IN_REGION = (1, 0, 1)
GARBAGE = [
    pickle.dumps({"harmless": 1}),
    b"",
    b"\x09\xcf\x00",
    b"\xdd\xff\xff\xff\xff",
    b"\x63\x00",
]


def overflowing_shape(mock):
    mock.offer()
    mock.describe(shape=1 << 63)


def box_outside_its_tensor(mock):
    mock.offer()
    mock.describe(offset=1)


def offset_past_the_region(mock):
    mock.offer()
    mock.describe(place=(1, 1, 1))


def stride_past_the_region(mock):
    mock.offer()
    mock.describe(place=(1, 0, 2))


def region_that_can_shrink(mock):
    mock.plan(place=IN_REGION)
    mock.grant(bytes(256), sealed=False)


def region_smaller_than_named(mock):
    mock.plan(place=IN_REGION)
    mock.grant(bytes(8))


def ring_of_an_odd_size(mock):
    mock.plan()
    mock.offer_ring(100)


def commit_without_begin(mock):
    mock.offer()
    mock.send(wire.COMMIT, mock.TICKET)


def second_offer(mock):
    mock.offer()
    mock.send(wire.OFFER, mock.TICKET, 1, 0, 1, 0, 0, 0, 1, mock.TICKET, 7)


def commit_without_data(mock):
    mock.plan()
    mock.offer_ring(512)
    mock.grant(bytes(512))
    mock.expect(wire.ACCEPT)
    mock.send(wire.GO, mock.TICKET)
    mock.send(wire.COMMIT, mock.TICKET)


def lease_given_up_in_silence(mock):
    lease = mock.plan(place=IN_REGION)
    mock.grant(bytes(256))
    mock.expect(wire.ACCEPT)
    os.pwrite(lease, bytes(8), 0)
    mock.send(wire.GO, mock.TICKET)


@pytest.mark.parametrize(
    "misbehave",
    [
        *(overflowing_shape, box_outside_its_tensor, offset_past_the_region),
        *(stride_past_the_region, region_that_can_shrink, region_smaller_than_named),
        *(ring_of_an_odd_size, commit_without_begin, second_offer, commit_without_data),
        lease_given_up_in_silence,
        *(lambda mock, frame=frame: mock.send_raw(frame) for frame in GARBAGE),
    ],
)
def test_a_receiver_refuses_a_bad_sender(rig, misbehave):
    engine = blank(SHAPES, torch.uint8)
    receiver = rig.receiver(engine)
    mock = MockSender(rig)
    error, failure = together(receiver.pull, lambda: misbehave(mock))
    assert failure is None
    assert isinstance(error, PeerError)
    assert receiver.version is None
    assert untouched(engine["w"])

    mock.close()
    rig.settle()
    update(rig.sender(model(SHAPES, dtype=torch.uint8)), receiver)
    assert holds(engine, 1)


def test_the_lease_is_checked_again_after_the_last_read(rig):
    receiver = rig.receiver(blank(SHAPES, torch.uint8))
    mock = MockSender(rig)

    def leave_while_it_reads():
        lease = mock.plan()
        mock.offer_ring(512)
        mock.grant(bytes(512))
        mock.expect(wire.ACCEPT)
        mock.send(wire.GO, mock.TICKET)
        rig.settle()
        os.pwrite(lease, bytes(8), 0)
        mock.lifeline.send(wire.PACKET.pack(wire.SLOTS, (mock.TICKET + 3) * 8, 1))

    error, _ = together(receiver.pull, leave_while_it_reads)
    assert "left the update" in str(error)
    assert receiver.state == "torn"


def test_the_documented_protocol_refits(rig):
    engine = blank(SHAPES, torch.uint8)
    receiver = rig.receiver(engine)
    mock = MockSender(rig)

    def behave():
        mock.plan(place=IN_REGION)
        mock.grant(bytes(range(256)))
        mock.expect(wire.ACCEPT)
        mock.send(wire.FAILED, mock.TICKET - 1, 4, 0, "stale, and so dropped")
        mock.send(wire.GO, mock.TICKET)
        return mock.expect(wire.COMMITTED)

    _, committed = together(receiver.pull, behave)
    assert committed[:3] == [mock.TICKET, 256, 256]
    assert engine["w"].tolist() == list(range(256))


def test_a_second_order_to_commit_changes_nothing(rig):
    receiver = rig.receiver(blank(SHAPES, torch.uint8), rank=0, world_size=2)
    mock = MockSender(rig)

    def commit_twice():
        mock.plan(place=IN_REGION)
        mock.grant(bytes(256))
        mock.expect(wire.ACCEPT)
        mock.send(wire.GO, mock.TICKET)
        mock.expect(wire.WRITTEN)
        mock.send(wire.COMMIT, mock.TICKET)
        mock.send(wire.COMMIT, mock.TICKET)

    report, _ = together(receiver.pull, commit_twice)
    assert report.version == 1
    assert receiver.pull(wait=0.3) is None
    assert receiver.version == 1


def test_a_sender_ignores_garbage_and_explains_a_version_skew(rig):
    sender, receiver = rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES))
    mock = MockReceiver(rig)
    for frame in GARBAGE:
        mock.send_raw(frame, b"and a second frame")
        mock.send_raw(frame)
    mock.send(wire.JOIN, 0, 99, 0, 1, "future")
    rig.settle()
    update(sender, receiver)
    assert "speaks protocol 3 and a peer 99" in mock.expect(wire.FAILED)[-1]


@pytest.mark.parametrize(
    "message",
    [
        (wire.CLAIM, 5, 1, 0, 2, 0, wire.U8, 1, 256),
        (wire.CLAIM, 5, 1, 1, 2, 0, wire.U8, 0, 256),
        (wire.CLAIM, 5, 1, 0, 2, 0, 0x240, 0, 256),
        (wire.CLAIM, 5, 1, 0, 2, 3, wire.U8, 0, 256),
        (wire.CLAIM, 5, 1 << 40),
        (wire.FETCH, 1),
        (wire.WRITTEN,),
        (wire.ACCEPT, 5),
    ],
)
def test_a_sender_refuses_a_bad_receiver(rig, message):
    sender = rig.sender(model(SHAPES, dtype=torch.uint8))
    mock = MockReceiver(rig)

    def misbehave():
        mock.send(wire.JOIN, 0, 3, 0, 1, "mock")
        ticket = mock.expect(wire.OFFER)[0]
        mock.send(message[0], ticket, *message[1:])
        text = mock.expect(wire.FAILED)[-1]
        mock.close()
        return text

    error, text = together(sender.push, misbehave)
    assert isinstance(error, RefitError)
    assert "malformed" in text or "not claimed" in text
    rig.settle()
    update(sender, rig.receiver(blank(SHAPES, torch.uint8)))
