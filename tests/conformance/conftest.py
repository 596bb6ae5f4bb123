import contextlib
import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("ranks")

import backends  # noqa: E402
import driver  # noqa: E402
from helpers import KEY, tcp_endpoint  # noqa: E402
from ranks import Job, no_leaks  # noqa: E402


def pytest_report_header():
    return f"backend: {backends.BACKEND}"


def pytest_collection_finish():
    backends.start()
    gc.freeze()  # keeps the collections that look for leaks quick


def roomy_memory_folder():
    """The double's memory is files, which are quicker to make there. None means the usual place."""
    roomy = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 1 << 30
    return "/dev/shm" if roomy else None


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """Give each test its own double, and fail the test if it breaks a rule or leaks a handle."""
    if backends.BACKEND != "double":
        yield
        return
    with tempfile.TemporaryDirectory(dir=roomy_memory_folder()) as folder:
        log = Path(folder, "log")
        log.touch()
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setenv("DOUBLE_MACHINE", folder)
        monkeypatch.setenv("DOUBLE_LOG", str(log))
        monkeypatch.setenv("REFIT_NCCL", str(driver.double_folder() / "libnccl.so.2"))
        with no_leaks():
            yield
            assert log.read_text() == ""


@pytest.fixture
def job(machine):
    # pytest's own folders are too long for a socket's path.
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        yield Job(f"ipc://{folder}/refit", stack)


@pytest.fixture
def network(job, monkeypatch):
    """Move the job to TCP. Ranks act as if each were on a host of its own."""
    monkeypatch.setenv("REFIT_KEY", KEY)
    monkeypatch.setenv("REFIT_SHARED_MEMORY", "0")
    job.endpoint = tcp_endpoint()


@pytest.fixture(params=[False, True], ids=["bucket", "direct"])
def shared(request):
    return request.param
