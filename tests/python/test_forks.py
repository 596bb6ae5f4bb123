"""A data loader's workers, forked from a rank, harm nothing and hide nothing."""

import os
import signal
import time
from pathlib import Path

import librefit
import pytest
import torch
from helpers import attempt, blank, holds, model, step, together, update
from librefit import PeerError
from test_failures import PROMPTLY

pytestmark = [
    pytest.mark.usefixtures("anywhere"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]

SHAPES = {"w": (256, 1024)}
SIDES = ["trainer", "engine"]


class Pids(torch.utils.data.Dataset):
    """Two items give the workers' ids, and any others keep the workers from ending."""

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if index >= 2:
            time.sleep(120)
        return os.getpid()


def fork_workers(length):
    loader = torch.utils.data.DataLoader(
        Pids(length), batch_size=None, num_workers=2, multiprocessing_context="fork"
    )
    return iter(loader)


def run_rank(endpoint, pipe, side):
    """Take part in one update for each order, while workers that are forked anew are alive."""
    trains = side == "trainer"
    weights = model(SHAPES) if trains else blank(SHAPES)
    if trains:
        librefit.share(weights)
    with (librefit.Sender if trains else librefit.Receiver)(weights, endpoint, timeout=20) as peer:
        while version := pipe.recv():
            batches = fork_workers(2)
            if trains:
                step(weights, version)
            report = peer.push() if trains else peer.pull()
            pipe.send((report.version, holds(weights, version), len(set(batches))))
        batches = fork_workers(4)
        pipe.send([next(batches), next(batches)])
        pipe.recv()


def is_alive(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"


def test_workers_come_and_go_on_both_sides(rig):
    pipes = [rig.process(run_rank, side)[1] for side in SIDES]
    for version in (1, 2, 3):
        for pipe in pipes:
            pipe.send(version)
        assert [pipe.recv() for pipe in pipes] == [(version, True, 2)] * 2


@pytest.mark.parametrize("side", SIDES)
def test_workers_that_outlive_a_rank_hide_neither_its_death_nor_its_endpoint(rig, side):
    engine = blank(SHAPES)
    process, pipe = rig.process(run_rank, side)
    peer = rig.receiver(engine) if side == "trainer" else rig.sender(model(SHAPES))
    pipe.send(1)
    update(peer)
    pipe.recv()
    pipe.send(None)
    workers = pipe.recv()
    for pid in workers:
        rig.stack.callback(os.kill, pid, signal.SIGKILL)

    def kill():
        rig.settle()
        os.kill(process.pid, signal.SIGKILL)
        return time.monotonic()

    (error,), killed_at = together(lambda: attempt(peer), kill)
    assert time.monotonic() - killed_at < PROMPTLY
    assert isinstance(error, PeerError)
    assert "died" in str(error)

    process.join()
    successor = rig.sender(model(SHAPES, 2)) if side == "trainer" else rig.receiver(engine)
    update(peer, successor)
    assert holds(engine, 2 if side == "trainer" else 1)
    assert all(map(is_alive, workers))
