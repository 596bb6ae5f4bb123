"""compute-sanitizer's memcheck over small refits."""

import os
import shutil
import subprocess
import sys

from bench.figures import record
from integration.gpu.probes.refits import FINISHED

# PyTorch and librefit both ask the driver questions whose answer may be an error.
OPTIONS = ("--tool", "memcheck", "--report-api-errors", "no", "--print-limit", "10")
CLEAN = "ERROR SUMMARY: 0 errors"


def memcheck(device: str) -> None:
    command = [sys.executable, "-m", __package__, "kernels", device]
    if device == "cuda":
        command = [_find_tool(), *OPTIONS, *command]
    # With no cache each tensor is its own allocation, so an overrun is seen.
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        output = "".join(_echo(line) for line in process.stdout)
    if "Device not supported" in output:
        record("clean", "the tool does not support this device")
    else:
        ran = process.returncode == 0 and FINISHED in output
        record("clean", ran and (device != "cuda" or CLEAN in output))


def _echo(line: str) -> str:
    print(line, end="")
    return line


def _find_tool() -> str:
    home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    folders = [*os.get_exec_path(), f"{home}/bin", f"{home}/compute-sanitizer"]
    tool = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    return tool or sys.exit(f"compute-sanitizer is neither on the PATH nor in {home}")
