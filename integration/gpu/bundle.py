"""Gather what the GPU check needs beyond CUDA, Python, pytest and PyTorch into one folder."""

import argparse
import hashlib
import importlib.util
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LARGEST_BYTES = 50 << 20
STAMP = "sources.sha256"

COPIED = ("bench", "integration/gpu", "tests/conformance", "examples", "pyproject.toml", "LICENSE")
COMPILED = ("include", "core", "sender", "plugin", "cli", "python", "tests/double", "meson.build")
PACKAGES = ("librefit", "pytest_timeout")
RELEASE = ROOT / "build/release"
BUILT = (
    "cli/refit",
    "examples/server",
    "examples/trainer",
    "plugin/librefit_plugin.so",
    "sender/librefit_sender.so.0",
    "tests/double/libcuda.so.1",
    "tests/double/libnccl.so.2",
    "tests/double/libnvidia-ml.so.1",
)
# These come with the C library, with PyTorch or with the driver, and must be the machine's own.
LEFT_OUT = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util|stdc\+\+|gcc_s|cuda|nccl)\.so")


def _files(path: Path) -> Iterator[Path]:
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file() and "__pycache__" not in file.parts:
            yield file


def _digest_of_sources() -> str:
    """It reads the files themselves, since a copy of the tree may lack git and the times."""
    digest = hashlib.sha256()
    for name in COPIED + COMPILED:
        for file in _files(ROOT / name):
            digest.update(
                bytes(file.relative_to(ROOT)) + hashlib.sha256(file.read_bytes()).digest()
            )
    return digest.hexdigest()


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def _installed(package: str) -> Path:
    origin = Path(importlib.util.find_spec(package).origin)
    return origin.parent if origin.name == "__init__.py" else origin


def _needed_libraries(binary: Path) -> dict[str, Path]:
    listing = subprocess.run(["ldd", binary], capture_output=True, text=True, check=True).stdout
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", listing, re.MULTILINE)
    return {name: Path(path) for name, path in found if not LEFT_OUT.match(name)}


def _make_empty(folder: Path) -> None:
    if (folder / STAMP).exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        sys.exit(f"{folder} is neither empty nor a bundle; choose another folder")
    (folder / STAMP).touch()


def build(folder: Path) -> None:
    if missing := [name for name in BUILT if not (RELEASE / name).exists()]:
        sys.exit(f"{missing[0]} was not built. Install nvcc and NCCL's header, and 'make clean'.")
    _make_empty(folder)
    for name in COPIED:
        _copy(ROOT / name, folder / name)
    _copy(ROOT / "integration/gpu/run-bundle", folder / "run")
    for package in map(_installed, PACKAGES):
        _copy(package, folder / "site" / package.name)
    for name in BUILT:
        _copy(RELEASE / name, folder / "release" / name)
    for binary in [*(folder / "site").rglob("*.so"), *_files(folder / "release")]:
        for name, path in _needed_libraries(binary).items():
            if not path.resolve().is_relative_to(folder):
                _copy(path, folder / "lib" / name)

    size = sum(file.stat().st_size for file in _files(folder))
    if size >= LARGEST_BYTES:
        sys.exit(f"{folder} has {size >> 20} MiB, but must stay under {LARGEST_BYTES >> 20}")
    (folder / STAMP).write_text(_digest_of_sources())
    print(f"{folder}: {size / 2**20:.1f} MiB")


def check(folder: Path) -> None:
    if not (folder / STAMP).exists():
        sys.exit(f"There is no bundle in {folder}.")
    if (folder / STAMP).read_text() != _digest_of_sources():
        sys.exit(f"The bundle in {folder} was made from other sources.")


if __name__ == "__main__":
    actions = {"build": build, "check": check}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    actions[given.action](given.folder.resolve())
