"""The card, the versions, and where librefit and its libraries were loaded from."""

import platform
from pathlib import Path

import librefit
import torch

from bench.figures import record
from integration.gpu.steps import ROOT


def describe(device: str) -> None:
    if device == "cuda" and torch.cuda.is_available():
        record("card", torch.cuda.get_device_name())
        record("memory", torch.cuda.mem_get_info()[1] / 1e9, "GB")
    record("Python, PyTorch", f"{platform.python_version()}, {torch.__version__}")
    record("libraries are the bundle's", _loaded_from_bundle())


def _loaded_from_bundle() -> bool:
    lines = Path("/proc/self/maps").read_text().splitlines()
    mapped = {Path(line[line.index("/") :]) for line in lines if "/" in line}
    bundled = tuple(library.name for library in (ROOT / "lib").glob("*.so*"))
    # The system's copy of libzmq.so.5 would be mapped as libzmq.so.5.2.4.
    used = [Path(librefit.__file__), *sorted(p for p in mapped if p.name.startswith(bundled))]
    print(*used, sep="\n")
    return len(used) > 1 and all(path.is_relative_to(ROOT) for path in used)
