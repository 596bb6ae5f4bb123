"""Installing, starting and asking a stock llama-server."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = "9222"
PREFIX = ROOT / "build" / f"llama.cpp-{BUILD}"
SHIM = ROOT / "build/release/shims/llama_cpp/librefit_llama_cpp.so"
PATIENCE = 300
# With one slot a request's batches do not depend on other requests, so results are bit-exact.
ONE_SLOT = ("--parallel", "1")


def install() -> None:
    subprocess.run(["make", "--silent", "-C", ROOT, "all"], check=True)
    if (PREFIX / "installed").exists():
        return
    if not shutil.which("micromamba"):
        sys.exit("micromamba is needed to install llama.cpp from conda-forge, and is not on PATH")
    create = ["micromamba", "create", "--quiet", "--yes", "--prefix", PREFIX]
    channel = ["--override-channels", "--channel", "conda-forge"]
    subprocess.run([*create, *channel, f"llama.cpp={BUILD}=cpu*"], check=True)
    (PREFIX / "installed").touch()


def shim_settings(endpoint: str, **more: str) -> dict[str, str]:
    return {"LD_PRELOAD": str(SHIM), "REFIT_ENDPOINT": endpoint, **more}


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.002)


@dataclass
class Answer:
    tokens: list[int]
    logprobs: list[dict[int, float]]
    """At each step, those of the likeliest tokens."""
    cached: int = field(default=0, compare=False)
    """How many of the prompt's tokens the server did not process again."""

    @classmethod
    def parse(cls, reply: dict) -> "Answer":
        steps = reply["completion_probabilities"]
        logprobs = [{top["id"]: top["logprob"] for top in step["top_logprobs"]} for step in steps]
        return cls(reply["tokens"], logprobs, reply["timings"]["cache_n"])

    def is_near(self, other: "Answer") -> bool:
        """Equal but for rounding, which depends on how tokens were batched."""
        steps = zip(self.tokens, self.logprobs, other.logprobs, strict=True)
        return self.tokens == other.tokens and all(
            abs(ours[token] - theirs[token]) < 0.02 for token, ours, theirs in steps
        )


class RequestFailed(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"HTTP {status}: {text}")
        self.status = status


def completion(prompt: Sequence[int], length: int = 4, **options: object) -> dict:
    greedy = {"temperature": 0, "ignore_eos": True, "n_probs": 8, "return_tokens": True}
    return {"prompt": prompt, "n_predict": length, "cache_prompt": True, **greedy, **options}


class Server:
    """One process, which listens on a Unix socket. Entering waits until it is ready."""

    def __init__(self, model: Path, *arguments: object, settings: dict[str, str] | None = None):
        self._folder = Path(tempfile.mkdtemp())
        self._socket = str(self._folder / "http.sock")
        command = [PREFIX / "bin/llama-server", "--model", model, "--host", self._socket]
        command += ["--threads", "1", "--ctx-size", "4096", *map(str, arguments)]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", **(settings or {})}
        with (self._folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def __enter__(self) -> "Server":
        try:
            wait_until(self._is_ready, "the server to start")
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            print(self.log()[-3000:], file=sys.stderr)
            self.process.kill()
        else:
            self.process.terminate()
        status, log = self.wait()
        assert failure or status == 0, f"the server ended with status {status}:\n{log[-3000:]}"

    def wait(self) -> tuple[int, str]:
        """Return the exit status and the log."""
        try:
            return self.process.wait(PATIENCE), self.log()
        finally:
            self.process.kill()
            shutil.rmtree(self._folder)

    def log(self) -> str:
        return (self._folder / "log").read_text(errors="replace")

    def _is_ready(self) -> bool:
        assert self.process.poll() is None, f"the server ended with {self.process.returncode}"
        with contextlib.suppress(OSError, RequestFailed):
            return self.call("/health")["status"] == "ok"
        return False

    @contextlib.contextmanager
    def _reply(self, path: str, body: dict | None) -> Iterator[http.client.HTTPResponse]:
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(PATIENCE)
            connection.sock.connect(self._socket)
            if body is None:
                connection.request("GET", path)
            else:
                headers = {"Content-Type": "application/json"}
                connection.request("POST", path, json.dumps(body), headers)
            with connection.getresponse() as reply:
                if reply.status != 200:
                    raise RequestFailed(reply.status, reply.read().decode())
                yield reply

    def call(self, path: str, body: dict | None = None) -> dict:
        with self._reply(path, body) as reply:
            return json.load(reply)

    def ask(self, prompt: Sequence[int], length: int = 4, **options: object) -> Answer:
        return Answer.parse(self.call("/completion", completion(prompt, length, **options)))

    def stream(self, prompt: Sequence[int], length: int) -> Iterator[dict]:
        with self._reply("/completion", completion(prompt, length, stream=True)) as reply:
            for line in reply:
                if line.startswith(b"data: "):
                    yield json.loads(line.removeprefix(b"data: "))
