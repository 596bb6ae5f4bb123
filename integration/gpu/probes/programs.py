"""Probes that run another program and read what it prints."""

import os
import shutil
import subprocess
import sys

from bench.figures import record
from integration.gpu.probes.refits import FINISHED
from integration.gpu.steps import RELEASE, ROOT

# PyTorch and librefit both ask the driver questions whose answer may be an error.
OPTIONS = ("--tool", "memcheck", "--report-api-errors", "no", "--print-limit", "10")
CLEAN = "ERROR SUMMARY: 0 errors"


def memcheck(device: str) -> None:
    command = [sys.executable, "-m", __package__, "kernels", device]
    if device == "cuda":
        command = [_find_sanitizer(), *OPTIONS, *command]
    # With no cache each tensor is its own allocation, so an overrun is seen.
    succeeded, output = _run(command, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    if "Device not supported" in output:
        record("clean", "the tool does not support this device")
    else:
        record("clean", succeeded and FINISHED in output and (device != "cuda" or CLEAN in output))


def c_examples(device: str) -> None:
    folders = [os.environ["REFIT_DOUBLE"]] if device != "cuda" else []
    path = os.pathsep.join(folders + os.environ["LD_LIBRARY_PATH"].split(os.pathsep))
    succeeded, output = _run(["bash", ROOT / "examples/demo", RELEASE], LD_LIBRARY_PATH=path)
    record("they refit GPU memory", succeeded and "on the GPU" in output)


def _run(command: list, **variables: str) -> tuple[bool, str]:
    """Return whether it succeeded, and its output, which is also passed on as it comes."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    lines = []
    with subprocess.Popen(command, env=os.environ | variables, text=True, **streams) as process:
        for line in process.stdout:
            print(line, end="")
            lines.append(line)
    return process.returncode == 0, "".join(lines)


def _find_sanitizer() -> str:
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    folders = [*os.get_exec_path(), f"{home}/bin", f"{home}/compute-sanitizer"]
    tool = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    return tool or sys.exit(f"compute-sanitizer is neither on the PATH nor in {home}")
