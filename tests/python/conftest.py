import contextlib
import tempfile

import pytest
import torch
from helpers import Rig

torch.set_num_threads(1)


@pytest.fixture
def rig():
    # pytest's own folders are too long for a socket's path.
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        yield Rig(folder, stack)


@pytest.fixture(params=["bucket", "direct"])
def route(request):
    return request.param
