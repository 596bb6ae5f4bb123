"""Objects and programs that live in processes of their own."""

import contextlib
import json
import multiprocessing
import os
import subprocess
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

PATIENCE = 300

# The two sides share cores. Idle OpenMP threads that spin would slow the peers' methods tenfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# The server imports PyTorch once and never touches CUDA, so its children can, and start quickly.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["torch", "bench.ranks"])


class RemoteError(Exception):
    """A call raised an exception, or its process died or hung."""


class Remote(contextlib.AbstractContextManager):
    """Makes `kind(*arguments)` in a new process, and calls its methods there."""

    def __init__(self, kind: Callable[..., object], *arguments: object) -> None:
        self._name = kind.__name__
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, kind, arguments), daemon=True)
        self._process.start()
        theirs.close()
        try:
            self.finish()
        except BaseException:
            self.kill()
            raise

    def begin(self, method: str, *arguments: object) -> "Remote":
        self._pipe.send((method, arguments))
        return self

    def finish(self, patience: float = PATIENCE) -> Any:
        if not self._pipe.poll(patience):
            raise RemoteError(f"{self._name} did not answer in {patience} s")
        try:
            failure, result = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(1)
            raise RemoteError(f"{self._name} died with status {self._process.exitcode}") from None
        if failure:
            raise RemoteError(f"{self._name}: {failure}")
        return result

    def call(self, method: str, *arguments: object) -> Any:
        return self.begin(method, *arguments).finish()

    def fileno(self) -> int:
        return self._pipe.fileno()

    def kill(self) -> None:
        """Return once the process is gone, and its device memory with it."""
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def __exit__(self, *exception: object) -> None:
        self.kill()


class Program(contextlib.AbstractContextManager):
    """A program that is called as a `Remote` is: by a line of words, answered by a line of JSON."""

    def __init__(self, path: Path, *arguments: object) -> None:
        self._name = path.name
        self._process = subprocess.Popen(
            [path, *map(str, arguments)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._answers = open(self.fileno(), closefd=False)  # noqa: SIM115

    def begin(self, *words: object) -> "Program":
        with contextlib.suppress(BrokenPipeError):  # `finish` reports its death
            self._process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        return self

    def finish(self, patience: float = PATIENCE) -> Any:
        if not wait([self], patience):
            raise RemoteError(f"{self._name} did not answer in {patience} s")
        if not (line := self._answers.readline()):
            raise RemoteError(f"{self._name} died with status {self._process.wait()}")
        failure, result = json.loads(line)
        if failure:
            raise RemoteError(f"{self._name}: {failure}")
        return result

    def fileno(self) -> int:
        return self._process.stdout.fileno()

    def __exit__(self, *exception: object) -> None:
        with self._process:
            self._process.kill()


def call_all(remotes: Sequence[Remote | Program], method: str, *arguments: object) -> list[Any]:
    return finish_all(*(remote.begin(method, *arguments) for remote in remotes))


def finish_all(*remotes: Remote | Program) -> list[Any]:
    """Wait for calls that have begun. The first failure is raised at once."""
    results: dict[Remote | Program, Any] = {}
    while waiting := [remote for remote in remotes if remote not in results]:
        for remote in wait(waiting, PATIENCE) or waiting:
            results[remote] = remote.finish(patience=0)
    return [results[remote] for remote in remotes]


def _serve(pipe: Connection, kind: Callable[..., object], arguments: tuple) -> None:
    try:
        served = kind(*arguments)
        pipe.send((None, None))
        while True:
            method, arguments = pipe.recv()
            pipe.send((None, getattr(served, method)(*arguments)))
    except Exception as error:
        traceback.print_exc()
        pipe.send((f"{type(error).__name__}: {error}", None))
