"""The memory report on a GPU. Each case has processes of its own, which load NVML afresh."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import backends
import driver
import librefit
import pytest
import torch
from backends import gpu, needs_cuda, needs_double
from helpers import MIB
from parts import Part
from ranks import Rank

pytestmark = needs_cuda
DEVICE = f"cuda:{gpu(0)}"


def report(rank, nvml=True):
    if nvml and backends.BACKEND == "double":
        ctypes.CDLL(str(driver.double_folder() / "libnvidia-ml.so.1"))
    return librefit.memory_report()


def take(rank, mebibytes):
    rank.taken = rank.memory(gpu(0)).allocate(mebibytes * MIB, allocator="pool")
    return os.getpid()


def adopt(rank, mebibytes):
    rank.offloader = librefit.Offloader([rank.memory(gpu(0)).allocate(mebibytes * MIB)])


def offload(rank):
    return rank.offloader.offload().bytes


def test_our_bytes_and_the_whole_devices_are_told_apart(job):
    ours, neighbour = job.rank({}), job.rank({})
    ours.call(adopt, 64)
    before = ours.call(report)[DEVICE]
    neighbour.call(take, 256)
    assert ours.call(offload) == 64 * MIB
    after = ours.call(report)[DEVICE]
    assert (before.resident, before.offloaded) == (after.offloaded, after.resident) == (64 * MIB, 0)
    assert after.allocated == before.allocated
    assert before.used + 192 * MIB <= after.used < after.total


def test_staging_is_counted_until_the_sender_closes(job):
    sender, _ = job.pair([Part("w", (2000, 1024), gpu(0))], {})
    staging = job.update()[0].staging_bytes
    assert sender.call(report)[DEVICE].staging == staging > 0
    sender.call(Rank.close_peer)
    assert sender.call(report)[DEVICE].staging == 0


@needs_double
def test_processes_are_listed_where_nvml_knows_them(job):
    ours, neighbour = job.rank({}), job.rank({})
    pids = ours.call(take, 8), neighbour.call(take, 32)
    whole = ours.call(report)
    usage = whole[DEVICE]
    assert {process["pid"] for process in usage.processes} == set(pids)
    assert 8 * MIB <= usage.this_process < 32 * MIB <= usage.other_processes
    assert usage.uuid == driver.uuid(0)
    assert f"process {pids[1]}" in str(whole)


@needs_double
@pytest.mark.parametrize(
    "mode", ["foreign-pids", "not-available", "zero-usage", "not-supported", "no-driver"]
)
def test_what_nvml_cannot_tell_is_unknown_and_never_zero(job, mode):
    ours = job.rank({"DOUBLE_NVML": mode})
    ours.call(take, 8)
    job.rank({}).call(take, 8)
    usage = ours.call(report)[DEVICE]
    assert (usage.this_process, usage.other_processes) == (None, None)
    assert 16 * MIB <= usage.used < usage.total


def contexts_made(rank):
    return driver.calls("cuDevicePrimaryCtxRetain")


@needs_double
def test_no_context_is_made_and_devices_are_matched_by_uuid(job):
    job.rank({}).call(take, 32)
    onlooker = job.rank({"CUDA_VISIBLE_DEVICES": "1,0"})
    without_nvml, whole = job.rank({}).call(report, False), onlooker.call(report)
    assert without_nvml["cuda:0"].used is None
    assert [usage.device for usage in whole.devices] == ["cpu", "cuda:0", "cuda:1"]
    assert whole["cuda:0"].used < 32 * MIB <= whole[torch.device("cuda", 1)].used
    assert onlooker.call(contexts_made) == 0


def test_the_command_sees_the_gpus(job):
    job.rank({}).call(take, 32)
    double = (
        {"LD_LIBRARY_PATH": str(driver.double_folder())} if backends.BACKEND == "double" else {}
    )
    command = [
        os.environ.get("REFIT_COMMAND", Path(sys.executable).with_name("refit")),
        "mem",
        "--json",
    ]
    printed = subprocess.run(command, env=os.environ | double, capture_output=True, check=True)
    device = json.loads(printed.stdout)["devices"][1]
    assert device["used"] >= 32 * MIB
    assert device["resident"] is None
