"""Peers written from docs/protocol.md, which can be made to misbehave."""

import fcntl
import os
import socket
import struct

import msgpack
import zmq

# fmt: off
(FAILED, JOIN, ENLIST, PULSE, READY, CHECK, CHECKED, DONE, OFFER, ACCEPT, GO, WRITTEN, COMMIT,
 COMMITTED, DESCRIBE, LAYOUT, CLAIM, CLAIMED, DIGEST, DIGESTS, FETCH, RING) = range(1, 23)
# fmt: on
HELLO, WANT, GRANT, SLOTS, GOODBYE = range(1, 6)
U8 = 0x108
LEASH = (1 << 64) - 1
NO_CARD = (0,) * 5
PACKET = struct.Struct("=QQQ")


def encode(*fields):
    return b"".join(map(msgpack.packb, fields))


def decode(frame):
    unpacker = msgpack.Unpacker()
    unpacker.feed(frame)
    return list(unpacker)


class Mock:
    def __init__(self, rig, kind):
        self.stack, self.path = rig.stack, rig.endpoint.removeprefix("ipc://")
        self.socket = self.stack.enter_context(zmq.Context.instance().socket(kind))
        self.socket.linger, self.socket.rcvtimeo = 500, 10_000
        self.lifeline = self.stack.enter_context(
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        )
        self.lifeline.settimeout(10)
        self.route = []

    def send(self, *fields):
        self.send_raw(encode(*fields))

    def send_raw(self, *frames):
        self.socket.send_multipart([*self.route, *frames])

    def expect(self, kind):
        while (message := decode(self.socket.recv_multipart()[-1]))[0] == PULSE:
            pass
        assert message[0] == kind, message
        return message[1:]

    def close(self):
        self.socket.close()
        self.lifeline.send(PACKET.pack(GOODBYE, 0, 0))
        self.lifeline.close()


class MockReceiver(Mock):
    def __init__(self, rig):
        super().__init__(rig, zmq.DEALER)
        self.socket.routing_id = identity = b"\x01" + os.urandom(7)
        self.lifeline.connect(self.path + "+0h")
        self.lifeline.send(PACKET.pack(HELLO, *struct.unpack("=Q", identity), 0))
        self.socket.connect(rig.endpoint)


class MockSender(Mock):
    """Offers one u8 tensor "w" of 256 elements."""

    TICKET, LEASE, REGION = 1000, 1, 2

    def __init__(self, rig):
        super().__init__(rig, zmq.ROUTER)
        self.socket.bind(rig.endpoint)
        self.lifeline.bind(self.path + "+0h")
        self.lifeline.listen()
        with self.lifeline as listener:
            self.lifeline = self.stack.enter_context(listener.accept()[0])
        self.lifeline.settimeout(10)
        self.route = [self.lifeline.recv(PACKET.size)[8:16]]
        self.expect(JOIN)

    def offer(self):
        self.send(OFFER, self.TICKET, 1, 0, 1, 0, 0, 0, 1, self.TICKET, 7, "", 0)
        self.expect(DESCRIBE)

    def describe(self, shape=256, offset=0, place=(0,)):
        regions = (1, self.REGION, 256)
        piece = ("w", U8, 0, 1, shape, offset, 256, 0, *place)
        self.send(LAYOUT, self.TICKET, self.LEASE, 8, *NO_CARD, 0, 0, *regions, 1, *piece)

    def grant(self, contents, sealed=True):
        """Answer the next request for a region, and return the file that stands for it."""
        _, region, chunk = PACKET.unpack(self.lifeline.recv(PACKET.size))
        if chunk == LEASH:
            ends = [self.stack.enter_context(end) for end in socket.socketpair()]
            socket.send_fds(self.lifeline, [PACKET.pack(GRANT, region, chunk)], [ends[1].fileno()])
            return self.grant(contents, sealed)
        file = os.memfd_create("mock", os.MFD_ALLOW_SEALING)
        self.stack.callback(os.close, file)
        os.write(file, contents)
        if sealed:
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        socket.send_fds(self.lifeline, [PACKET.pack(GRANT, region, 0)], [file])
        return file

    def offer_ring(self, size):
        """Answer a request for rings with ring 3, in the host lane."""
        self.expect(FETCH)
        self.send(RING, self.TICKET, 1, 3, size, *(0,) * 6)

    def plan(self, **layout):
        """Take the update as far as granting the lease, and return the lease's file."""
        self.offer()
        self.describe(**layout)
        self.expect(CLAIM)
        self.send(CLAIMED, self.TICKET)
        return self.grant(struct.pack("=Q", self.TICKET))
