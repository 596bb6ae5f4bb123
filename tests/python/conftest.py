import contextlib
import tempfile

import pytest
import torch
from helpers import KEY, Rig, tcp_endpoint

torch.set_num_threads(1)


@pytest.fixture
def rig():
    # pytest's own folders are too long for a socket's path.
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        yield Rig(folder, stack)


@pytest.fixture(params=["bucket", "direct"])
def route(request):
    return request.param


@pytest.fixture
def network(rig, monkeypatch):
    """Move the rig to TCP. Peers in this process act as if each were on a host of its own."""
    monkeypatch.setenv("REFIT_KEY", KEY)
    monkeypatch.setenv("REFIT_SHARED_MEMORY", "0")
    rig.endpoint = tcp_endpoint()


@pytest.fixture(params=["one host", "network"])
def anywhere(request):
    """Run the test on one host and over TCP. Gives the route that buckets take."""
    if request.param == "one host":
        return "bucket"
    request.getfixturevalue("network")
    return "network"
