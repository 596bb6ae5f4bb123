"""The install page's commands, against the C libraries installed in a folder of their own."""

import os
import re
import subprocess
from pathlib import Path

from manual import ROOT, Example


def install(folder: Path) -> dict[str, str]:
    """Return the environment that the page gives for another prefix."""
    subprocess.run(["make", "--silent", "-C", ROOT], check=True)
    command = ["ninja", "-C", ROOT / "build/release", "install"]
    staged = os.environ | {"DESTDIR": str(folder)}
    subprocess.run(command, env=staged, check=True, stdout=subprocess.DEVNULL)
    [flags] = folder.rglob("librefit.pc")
    flags.write_text(re.sub("(?m)^prefix=", f"prefix={folder}", flags.read_text()))
    paths = {"PKG_CONFIG_PATH": str(flags.parent), "LD_LIBRARY_PATH": str(flags.parents[1])}
    return os.environ | paths


def check_install(folder: Path, programs: Example, shims: Example) -> None:
    options = {"env": install(folder), "cwd": folder}
    (folder / "examples").symlink_to(ROOT / "examples")
    programs = programs.replacing("/tmp/refit", folder / "refit")
    printed = programs.shell(then="wait $!", **options)
    assert re.search("version 1 .* every element checked", printed), printed
    paths = [Path(line) for line in shims.shell(**options).splitlines()]
    assert [path.name for path in paths if path.is_file()] == ["librefit_llama_cpp.so"] * 2, paths
    print("  the C examples refit, and both commands name a shim")
