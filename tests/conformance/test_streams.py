"""Streams between any two kinds of memory."""

import librefit
import pytest
import torch
from backends import HOST, gpu
from parts import Part, on
from ranks import Rank

PARTS = [Part("a", (300, 70)), Part("b", (5,)), Part("c", (64, 33), strides=(1, 64)), Part("d", ())]


def open_for_streams(rank, parts, endpoint):
    rank.hold(parts)
    rank.peer = librefit.Sender(None, endpoint, timeout=20, bucket_bytes=16384)


def push_stream(rank, version):
    """Each tensor gets its values late, on the stream, and loses them at the next one."""

    def tensors():
        for holding in rank.holdings:
            holding.fill(version, delay=0.01)
            yield holding.part.name, holding.pieces[0].tensor
            holding.fill(None)

    report = rank.peer.push(version, tensors=tensors(), verify=version == 2)
    rank.fill(version)
    return report


@pytest.mark.parametrize(
    ("sources", "targets"),
    [((0, 0), (0, 0)), ((0, 0), (1, 1)), ((0, HOST), (HOST, 1)), ((HOST, 0), (HOST, 0))],
)
@pytest.mark.parametrize("way", ["peer access", "no peer access", "network"])
def test_each_tensor_is_read_after_the_callers_stream_and_before_the_next(
    job, request, sources, targets, way
):
    if way == "network":
        request.getfixturevalue("network")
    peer_access = "1" if way == "peer access" else "0"

    def placed(places, **changes):
        first, second = (HOST if place is HOST else gpu(place) for place in places)
        return on(first, PARTS[:1], **changes) + on(second, PARTS[1:], **changes)

    job.senders.append(job.rank())
    job.senders[0].call(open_for_streams, placed(sources, dtype=torch.float32), job.endpoint)
    job.receiver(placed(targets, origin=torch.float32), {"DOUBLE_PEER_ACCESS": peer_access})
    for _ in range(3):
        job.step()
        job.senders[0].call(Rank.fill, None)
        assert job.check(job.attempt(push_stream))[0].bytes == sum(part.nbytes for part in PARTS)
