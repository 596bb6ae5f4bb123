"""What the vLLM and SGLang scripts check and time, whichever the engine."""

import argparse
import contextlib
import secrets
import signal
import statistics
import tempfile
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import librefit
import vllm_sglang_trainer as trainer
from librefit.engines import RefitReport
from vllm_sglang_servers import PATIENCE, Answer, Server, free_port

STEPS = (1, 2)
TIMED_RUNS = 9
SECONDS_UNANSWERED = 3


@dataclass(frozen=True)
class Case:
    model: str
    flags: tuple[str, ...] = ()
    delivered: tuple[str, ...] = ()
    """Once the first refit is over, exactly the names that contain one of these are delivered."""
    tcp: bool = False
    """Whether the server acts as if it were on another host."""


@dataclass(frozen=True)
class Engine(ABC):
    python: Path
    serves_after_a_refusal = True

    @abstractmethod
    def serve(
        self, weights: Path, flags: list[str], log: Path, **variables: str
    ) -> AbstractContextManager[Server]:
        """Start a server with its prefix cache on."""

    @abstractmethod
    def refitter(self, model, server: Server, **options): ...

    @abstractmethod
    def ask(self, server: Server) -> Answer: ...

    @abstractmethod
    def sleep(self, server: Server) -> None: ...

    @abstractmethod
    def reload(self, server: Server, weights: Path) -> None:
        """Pause, load a checkpoint by the server's own means, clear the caches and resume."""

    def ask_twice(self, server: Server) -> tuple[Answer, Answer]:
        first, second = self.ask(server), self.ask(server)
        assert first.cached_tokens == 0, "the prefix cache outlived a refit"
        assert second.cached_tokens > 0, "the prefix cache is not in use"
        return first, second


@contextlib.contextmanager
def serve_for_refits(engine: Engine, case: Case, weights: Path, folder: Path, *flags: str):
    """Give a server with its `endpoint`. Only the server has the job's key in its environment."""
    endpoint, key, variables = f"ipc://{folder}/refit", None, {}
    if case.tcp:
        endpoint, key = f"tcp://127.0.0.1:{free_port()}", secrets.token_hex(32)
        variables = {"REFIT_KEY": key, "REFIT_SHARED_MEMORY": "0"}
    with engine.serve(weights, [*case.flags, *flags], folder / "log", **variables) as server:
        yield replace(server, endpoint=endpoint, job_key=key)
    assert not key or key not in server.log.read_text(), "the server logged the key"


def describe(report: RefitReport) -> str:
    reasons = Counter(report.delivered.values())
    delivered = "".join(f"\n      {count} delivered: {why}" for why, count in reasons.items())
    return f"{' and '.join(report.routes)}, {len(report.in_place)} tensors in place{delivered}"


def be_refused(model, engine: Engine, server: Server) -> None:
    """Leave out a part of the fused QKV."""
    with engine.refitter(model, server, skip="*.k_proj.*") as refitter:
        try:
            refitter.refit()
        except librefit.MismatchError as error:
            assert "qkv_proj.weight" in str(error), error
        else:
            raise AssertionError("a refit without k_proj was not refused")
    if engine.serves_after_a_refusal:
        assert trainer.on_rank_0(lambda: engine.ask(server).cached_tokens) != 0


def train(model, engine: Engine, server: Server, folder: Path, case: Case) -> dict:
    be_refused(model, engine, server)
    answers = {}
    with engine.refitter(model, server) as refitter:
        for version in STEPS:
            if version == 2:  # so that both routes are checked, and a server that is asleep
                librefit.share(model)
                trainer.on_rank_0(lambda: engine.sleep(server))
            trainer.step(model)
            trainer.save(model, folder / str(version))
            report = refitter.refit()
            assert report.version == version
            assert (list(report.routes) == ["network"]) == case.tcp, report.routes
            answers[version] = trainer.on_rank_0(lambda: engine.ask_twice(server))
            trainer.on_rank_0(lambda r=report: print(f"  refit {r.version}: {describe(r)}"))
    names = [*report.in_place, *report.delivered]
    expected = {name for name in names if any(part in name for part in case.delivered)}
    assert set(report.delivered) == expected, set(report.delivered) ^ expected
    return answers


def die_midway(model, engine: Engine, server: Server) -> None:
    """The buckets are tiny, or the fault would be packed before the engine's first write."""
    trainer.step(model)
    trainer.plant_a_fault(model)
    engine.refitter(model, server, bucket_bytes=1 << 13).refit()


def repair(model, engine: Engine, server: Server) -> None:
    with engine.refitter(model, server) as refitter:
        refitter.refit()


def answer_after_a_death(engine: Engine, server: Server, folder: Path) -> Answer:
    """Kill a trainer mid-update, ask, and have a new trainer bring back the first weights."""
    _, codes = trainer.run(die_midway, folder / "1", engine, server)
    assert -signal.SIGSEGV in codes, f"the trainer did not die: {codes}"
    pool = ThreadPoolExecutor(1)
    asked = pool.submit(engine.ask, server)
    pool.shutdown(wait=False)
    assert not wait([asked], SECONDS_UNANSWERED).done, f"a torn server said {asked.result()}"
    assert "weights are torn" in server.log.read_text(), "the trainer died before the first write"
    trainer.succeed(repair, folder / "1", engine, server)
    return asked.result(PATIENCE)


def check(engine: Engine, case: Case, folder: Path) -> None:
    original, log = trainer.checkpoint(case.model, folder), folder / "log"
    with serve_for_refits(engine, case, original, folder, "--load-format", "dummy") as server:
        engine.ask(server)  # fills the prefix cache
        answers = trainer.succeed(train, original, engine, server, folder, case)
        repaired = answer_after_a_death(engine, server, folder)
    assert answers[1][0].logprobs != answers[2][0].logprobs, "the second step changed nothing"
    for version in STEPS:
        with engine.serve(folder / str(version), list(case.flags), log) as server:
            fresh = engine.ask_twice(server)
        assert answers[version] == fresh, f"refitted: {answers[version]}\nfresh: {fresh}"
        print(f"  refit {version}: tokens and log-probabilities equal a fresh server's")
    assert repaired == answers[1][0], f"repaired: {repaired}\nfresh: {answers[1][0]}"
    print("  a dead trainer left it torn and silent, and a new trainer repaired it")


def median_ms(run: Callable[[], float]) -> float:
    run(), run()  # the first refit delivers everything, and the second plans anew
    return statistics.median(run() for _ in range(TIMED_RUNS)) * 1e3


def seconds_of(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def time_refits(model, engine: Engine, server: Server, tmpfs: Path) -> dict:
    with engine.refitter(model, server) as refitter:
        figures = {"refit": median_ms(lambda: refitter.refit().paused_seconds)}
        librefit.share(model)
        figures["refit after share"] = median_ms(lambda: refitter.refit().paused_seconds)

    def reload() -> None:
        trainer.on_rank_0(lambda: engine.reload(server, tmpfs))

    figures["save"] = median_ms(lambda: seconds_of(lambda: trainer.save(model, tmpfs)))
    figures["reload"] = median_ms(lambda: seconds_of(reload))
    return figures


def measure(engine: Engine, case: Case, folder: Path) -> None:
    weights = trainer.checkpoint(case.model, folder)
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as tmpfs,
        serve_for_refits(engine, case, weights, folder) as server,
    ):
        ms = trainer.succeed(time_refits, weights, engine, server, Path(tmpfs))
    save, reload = ms.pop("save"), ms.pop("reload")
    print(f"  checkpoint on tmpfs: {save + reload:.0f} ms (save {save:.0f}, reload {reload:.0f})")
    for method, pause in ms.items():
        ratios = f"{(save + reload) / pause:.1f}x shorter, {reload / pause:.1f}x against the reload"
        print(f"  {method}: paused {pause:.0f} ms, {ratios}")


def parse_arguments(description: str, cases: list[str], timed: list[str]) -> argparse.Namespace:
    """The first of `cases` is the quick one."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(cases)}")
    parser.add_argument("--quick", action="store_true", help=f"only the case {cases[0]}")
    parser.add_argument("--time", action="store_true", help="time the pause instead of checking")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(cases):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    default = cases[:1] if arguments.quick else timed if arguments.time else cases
    arguments.cases = arguments.cases or default
    return arguments


def run_case(name: str, action: Callable[..., None], *arguments: object) -> None:
    print(name, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        action(*arguments, Path(folder))
