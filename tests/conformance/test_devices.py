"""Processes that number the GPUs differently."""

import driver
import pytest
from backends import BACKEND, gpu, need_gpus, needs_double
from layouts import MODEL_BYTES, NO_NCCL, whole
from parts import Part
from ranks import everywhere


def seeing(*devices):
    """With no peer access on the double, a wrong pairing cannot work by luck."""
    return {"CUDA_VISIBLE_DEVICES": ",".join(devices), "DOUBLE_PEER_ACCESS": "0"} | NO_NCCL


@pytest.mark.parametrize("view", ["both", "reversed", "one"])
def test_gpus_are_paired_by_uuid(job, shared, view):
    """Each trainer rank has a replica. The engine must read the one on its own GPU."""
    need_gpus(2)
    first, second = driver.uuid(0), driver.uuid(1)
    names = ("0", "1") if BACKEND == "double" and shared else (first, second)
    devices = {"both": names, "reversed": names[::-1], "one": names[1:]}[view]
    for index in range(2):
        job.sender(whole(index), seeing(first, second), shared=shared, rank=index, world_size=2)
    job.receiver(whole(devices.index(names[1])), seeing(*devices))
    far, near, pulled = job.update(times=2)
    assert pulled.routes == {"direct" if shared else "bucket": MODEL_BYTES}
    assert "cannot map" not in pulled.why
    assert (far.staging_bytes, near.staging_bytes > 0) == (0, not shared)


def test_equal_ordinals_are_not_taken_for_one_gpu(job, shared):
    need_gpus(2)
    parts = [Part("w", (300, 257), 0)]
    job.sender(parts, seeing(driver.uuid(0)), shared=shared)
    job.receiver(parts, seeing(driver.uuid(1)))
    report = job.update(times=2)[-1]
    # A real driver may or may not map a GPU that the process cannot see.
    assert BACKEND == "gpu" or "cannot map" in report.why
    assert report.bytes == parts[0].nbytes


def current_context(rank):
    return driver.make("cuCtxGetCurrent")


@needs_double
def test_a_thread_needs_no_context_and_is_left_with_none(job, shared):
    job.sender(whole(gpu(2)), shared=shared)
    job.receiver(whole(gpu(3)))
    job.update()
    assert everywhere(job.senders + job.receivers, current_context) == [0, 0]
