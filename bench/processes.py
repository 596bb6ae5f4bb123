"""Objects that live in processes of their own."""

import contextlib
import multiprocessing
import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

PATIENCE = 300

# The two sides share cores. Idle OpenMP threads that spin would slow the peers' methods tenfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# The server imports PyTorch once and never touches CUDA, so its children can, and start quickly.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["torch"])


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


def finish_all(*remotes: Remote) -> list[Any]:
    """Wait for calls that have begun. The first failure is raised at once."""
    results: dict[Remote, Any] = {}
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
