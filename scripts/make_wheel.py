"""Build into dist/ a wheel that carries its native libraries. `make wheel` runs this."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# These symbols have no versions, so a copy that the process loads globally would win over ours.
PRIVATE_SYMBOL = re.compile(r"^(?:zmq|msgpack)_\w+", re.MULTILINE)
NOTICE = """\
The libraries in librefit.libs come from the packages below, each under the licence in the file of
its name. Only their file names, search paths and symbol names were changed, with patchelf. They are
linked dynamically, and librefit's scripts/make_wheel.py makes the wheel again with other builds.
Each one's source code is in its distribution's archive, at the version given here; Debian keeps
every version at https://snapshot.debian.org.

"""


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def only_entry(folder: Path) -> Path:
    (entry,) = folder.iterdir()
    return entry


def build_unpacked(scratch: Path) -> Path:
    plain, repaired, unpacked = scratch / "plain", scratch / "repaired", scratch / "unpacked"
    options = ("--no-build-isolation", "--no-deps", "--config-settings=build-dir=build/wheel")
    run("pip", "wheel", "--quiet", *options, "--wheel-dir", plain, ROOT)
    run("auditwheel", "repair", "--wheel-dir", repaired, only_entry(plain))
    run("wheel", "unpack", "--dest", unpacked, only_entry(repaired))
    return only_entry(unpacked)


def rename_private_symbols(tree: Path, scratch: Path) -> None:
    binaries = [*tree.rglob("*.so*"), *tree.glob("librefit.scripts/*")]
    names = set(PRIVATE_SYMBOL.findall(run("nm", "--dynamic", "--format=just-symbols", *binaries)))
    renames = scratch / "renames"
    renames.write_text("".join(f"{name} refit_{name}\n" for name in sorted(names)))
    run("patchelf", "--rename-dynamic-symbols", renames, *binaries)


def package_of(bundled: Path) -> str:
    name = re.sub(r"-[0-9a-f]{8}\b", "", bundled.name)  # without auditwheel's hash
    return run("dpkg-query", "--search", f"*/{name}").partition(":")[0]


def add_licences(tree: Path) -> None:
    """Copy each bundled package's terms, and the licence texts that they cite."""
    (info,) = tree.glob("*.dist-info")
    folder = info / "licenses/bundled"
    folder.mkdir()
    packages = sorted(map(package_of, (tree / "librefit.libs").iterdir()))
    for package in packages:
        terms = Path("/usr/share/doc", package, "copyright")
        shutil.copy(terms, folder / package)
        for cited in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", terms.read_text("utf-8")):
            shutil.copy(cited, folder)
    shutil.copy("/usr/share/common-licenses/GPL-3", folder)  # libzmq's LGPL-3 builds on it
    line = "${Package}: source package ${source:Package} ${source:Version}\n"
    sources = run("dpkg-query", "--show", "--showformat", line, *packages)
    (folder / "README").write_text(NOTICE + sources)


def main() -> None:
    dist = ROOT / "dist"
    dist.mkdir(exist_ok=True)
    for older in dist.glob("librefit-*.whl"):
        older.unlink()
    with tempfile.TemporaryDirectory() as folder:
        tree = build_unpacked(Path(folder))
        rename_private_symbols(tree, Path(folder))
        add_licences(tree)
        run("wheel", "pack", "--dest-dir", dist, tree)
    print(*dist.glob("librefit-*.whl"))


if __name__ == "__main__":
    main()
