"""Taking four trainer ranks and the engines through the cases, in step."""

import os
import pickle
import time
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import layouts_megatron_cpu  # noqa: F401

# isort: split
import layouts_megatron
import layouts_torch
import librefit
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import transformers
from layouts_case import Case
from layouts_engines import RECEIVERS, Engines

RANKS = 4
PATIENCE = 300
CASES = layouts_torch.CASES | layouts_megatron.CASES
ROUTES = ("bucket", "direct")


def run(names: list[str], folder: Path) -> None:
    transformers.logging.disable_progress_bar()
    ours, theirs = mp.Pipe(duplex=False)
    # Forked, because importing these libraries takes longer than all the cases.
    trainers = mp.start_processes(
        train, (names, folder, theirs), RANKS, join=False, daemon=True, start_method="fork"
    )

    check_trainers = partial(trainers.join, 0)  # raises a rank's error

    def hear() -> object:
        while not ours.poll(0.1):
            check_trainers()
        return pickle.loads(ours.recv_bytes())

    for name in names:
        start = time.monotonic()
        config, state, streams = hear()
        with Engines(endpoint(folder), config, state) as engines:
            for route in ROUTES:
                hear()
                routes = engines.pull(check_trainers)
                assert streams or routes == {route}, routes
                before, (state, logits) = state, hear()
                assert any(not torch.equal(state[n], before[n]) for n in state), "no step was taken"
                engines.check(state)
                if logits is not None:
                    engines.check_logits(logits)
        also = "" if logits is None else ", and the logits agree"
        print(f"{name}: {len(state)} tensors are exact{also} ({time.monotonic() - start:.1f} s)")
    while not trainers.join():
        pass


def endpoint(folder: Path) -> str:
    return f"ipc://{folder}/refit"


def train(rank: int, names: list[str], folder: Path, engines: Connection) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    for name in names:
        torch.manual_seed(0)
        push_twice(CASES[name](folder / name), endpoint(folder), engines)
    dist.destroy_process_group()


def push_twice(case: Case, endpoint: str, engines: Connection) -> None:
    def tell(*news: object) -> None:
        if dist.get_rank() == 0:
            engines.send_bytes(pickle.dumps(news))

    with librefit.Sender(case.source, endpoint, receivers=RECEIVERS, timeout=PATIENCE) as sender:
        tell(case.config, case.full_state(), case.stream is not None)
        for route in ROUTES:
            if route == "direct" and case.source is not None:
                for each in case.source if isinstance(case.source, list) else [case.source]:
                    librefit.share(each)
            case.step()
            tell()
            if case.stream:
                sender.push(tensors=case.stream())
            else:
                sender.push()
            # Only now, since gathering the full state could bring a stale rank up to date.
            tell(case.full_state(), case.logits and case.logits())
