"""Installing, starting and asking the real servers that the vLLM and SGLang scripts refit."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PATIENCE = 900
# Longer than a block of either engine's prefix cache.
PROMPT = [3 + index * 37 % 1000 for index in range(200)]
NEW_TOKENS = 8
COMMON_VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # or each of a server's processes compiles the engine anew
}

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Answer:
    tokens: list[int]
    logprobs: list[float]
    cached_tokens: int


@dataclass(frozen=True)
class Server:
    url: str
    log: Path
    key: str
    endpoint: str = ""
    job_key: str | None = None

    def call(self, route: str, body: object = None) -> object:
        data = json.dumps(body or {}).encode()
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.key}"}
        request = urllib.request.Request(self.url + route, data, headers)
        with _direct.open(request, timeout=PATIENCE) as reply:
            is_json = "json" in reply.headers.get("Content-Type", "")
            return json.load(reply) if is_json else reply.read()


def environment(name: str, pins: list[str], install: Callable[..., None]) -> Path:
    """Return the Python of build/NAME, which has what `install` puts there and this librefit."""
    folder = BUILD / name
    python, marker = folder / "bin/python", folder / "installed"

    def uv_install(*arguments: str | Path) -> None:
        command = [python, "-m", "uv", "pip", "install", "-q", "--python", python, *arguments]
        subprocess.run(command, check=True, env=os.environ | {"UV_CACHE_DIR": str(BUILD / "uv")})

    if not marker.exists() or marker.read_text().split() != pins:
        print(f"installing {pins[0]} into {folder.relative_to(ROOT)}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "uv"], check=True)
        install(uv_install, *folder.glob("lib/python*/site-packages"))
        marker.write_text("\n".join(pins))
    with tempfile.TemporaryDirectory() as wheels:
        options = ["--no-build-isolation", "--no-deps", "--config-settings=build-dir=build/wheel"]
        pip_wheel = [sys.executable, "-m", "pip", "wheel", "-q", "-w", wheels]
        subprocess.run([*pip_wheel, *options, "."], check=True, cwd=ROOT)
        uv_install("--reinstall", "--no-deps", *Path(wheels).iterdir())
    return python


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(
    command: list[str | Path], variables: dict[str, str], log: Path, is_up: str, key_flag: str
) -> Iterator[Server]:
    """Run a server until the block ends. `is_up` is what it logs once it is ready."""
    port, key = free_port(), secrets.token_hex(16)
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port), key_flag, key],
            env=os.environ | variables,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while is_up not in log.read_text():
            assert process.poll() is None, "the server did not start"
            assert time.monotonic() < deadline, "the server took too long to start"
            time.sleep(0.2)
        yield Server(f"http://127.0.0.1:{port}", log, key)
    except BaseException:
        print(*log.read_text().splitlines()[-60:], sep="\n", file=sys.stderr)
        raise
    finally:
        _stop(process)


def _stop(process: subprocess.Popen) -> None:
    """Let it clear up its shared memory, and then end whatever is left of its process group."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(15)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
