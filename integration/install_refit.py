"""Install librefit in each supported way, outside the checkout, and run a checked refit from it.

The environments are empty, except that a .pth file lends them this one's PyTorch and pyzmq to save
the downloads. The install from git takes the last commit, not the working tree.
"""

import argparse
import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PATIENCE = 600
BARE = {"PATH": "/usr/bin:/bin"}
# The scope in which each libzmq is loaded, and then the order of the imports.
EVERY_ORDER = [
    (scope, *order)
    for scope in ("local", "global")
    for order in itertools.permutations(("librefit", "torch", "zmq"))
]
OPPOSITE_ORDERS = [("global", "zmq", "torch", "librefit"), ("global", "librefit", "torch", "zmq")]
QUICK_BUILD = ("-Dcuda=disabled", "-Doptimization=0")
PACKAGES = ("libzmq3-dev", "libmsgpack-dev", "libjansson-dev")

Command = list[str | Path]
Orders = list[tuple[str, ...]]


def run(*command: str | Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def run_together(*commands: Command, env: dict[str, str] = BARE) -> None:
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(c, env=env)) for c in commands]
        for process in processes:
            stack.callback(process.kill)
        for process in processes:
            assert process.wait(PATIENCE) == 0, f"{process.args} failed"


def symbols(binary: Path, *options: str) -> set[str]:
    return set(run("nm", "--dynamic", "--format=just-symbols", *options, binary).split())


def exports(binary: Path) -> set[str]:
    return symbols(binary, "--defined-only")


def install(venv: Path, *what: str | Path) -> Path:
    """Make a virtual environment with that in it, and return the package's folder."""
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "install", "--no-deps", "--no-cache-dir", *what)
    (site,) = venv.glob("lib/python*/site-packages")
    lent = {Path(path) for path in sys.path if Path(path).name == site.name}
    (site / "lent.pth").write_text("".join(f"{path}\n" for path in lent))
    assert exports(site / "librefit/_native.abi3.so") == {"PyInit__native"}
    assert run(venv / "bin/refit", "--version", env=BARE).startswith("refit ")
    return site / "librefit"


def refit_in_python(venv: Path, orders: Orders) -> None:
    peer = shutil.copy(ROOT / "integration/install_peer.py", venv)
    for trainer, engine in zip(orders[::2], orders[1::2], strict=True):
        run_together(
            [venv / "bin/python", peer, "trainer", venv, *trainer],
            [venv / "bin/python", peer, "engine", venv, *engine],
        )
        print(f"  trainer: {' '.join(trainer)}; engine: {' '.join(engine)}", flush=True)


def check_self_contained(package: Path) -> None:
    bundled = package.with_name("librefit.libs")
    command = package.with_name("librefit.scripts") / "refit"
    for binary in (command, package / "_native.abi3.so", package / "librefit_llama_cpp.so"):
        listing = run("ldd", "-r", binary, env=BARE)
        assert not re.search("not found|undefined symbol: (?!_?Py)", listing), listing
        for name, path in re.findall(r"(\S+) => (\S+)", listing):
            everywhere = re.match(r"lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so", name)
            assert everywhere or Path(path).resolve().parent == bundled, f"{binary} needs {path}"
        assert not any(name.startswith(("zmq_", "msgpack_")) for name in symbols(binary))
    (libzmq,) = bundled.glob("libzmq*")
    has_curve = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).refit_zmq_has(b'curve'))"
    assert run(sys.executable, "-c", has_curve, libzmq) == "1\n"
    (notice,) = package.parent.glob("librefit-*.dist-info/licenses/bundled/README")
    assert notice.read_text().count(": source package ") == len(list(bundled.iterdir()))


def from_wheel(folder: Path, orders: Orders) -> None:
    run("make", "-C", ROOT, "wheel")
    check_self_contained(install(folder, *ROOT.glob("dist/librefit-*.whl")))
    refit_in_python(folder, orders)


def from_git(folder: Path, orders: Orders, meson_options: tuple[str, ...]) -> None:
    options = (f"--config-settings=setup-args={option}" for option in meson_options)
    install(folder, *options, f"git+{ROOT.as_uri()}")
    refit_in_python(folder, orders)


def check_exports(headers: Path, libraries: Path) -> None:
    declared = "".join(header.read_text() for header in headers.iterdir())
    functions = set(re.findall(r"^REFIT_API [^(;]*?(\w+)\(", declared, re.MULTILINE))
    assert exports(libraries / "librefit_sender.so.0") == functions
    assert exports(libraries / "librefit_plugin.so.0") == {"refit_plugin_table"}
    hooks = exports(libraries / "librefit_llama_cpp.so")
    assert all(re.search("llama_|httplib", name) for name in hooks), hooks


def from_pkg_config(folder: Path) -> None:
    run("make", "-C", ROOT)
    # This is `meson install`, by the meson that made the folder.
    run("ninja", "-C", ROOT / "build/release", "install", env=os.environ | {"DESTDIR": str(folder)})
    (found,) = folder.rglob("librefit.pc")
    prefix = folder / run("pkg-config", "--variable=prefix", found).strip().lstrip("/")

    def ask(*options: str) -> list[str]:
        moved = f"--define-variable=prefix={prefix}"
        env = BARE | {"PKG_CONFIG_LIBDIR": str(found.parent)}
        return run("pkg-config", moved, *options, "librefit", env=env).split()

    plugin = Path(*ask("--variable=plugin"))
    check_exports(prefix / "include/refit", plugin.parent)
    assert "not found" not in run("ldd", *ask("--variable=llama_cpp_shim"), env=BARE)
    assert run(prefix / "bin/refit", "--version", env=BARE).split()[1:] == ask("--modversion")

    sources = shutil.copytree(ROOT / "examples", folder / "examples")
    for name, flags in ("trainer", ask("--cflags", "--libs")), ("server", ask("--cflags")):
        run(
            "cc", "-O2", "-DHOST_ONLY", sources / f"{name}.c", "-o", folder / name, *flags, env=BARE
        )
    endpoint = f"ipc://{folder}/refit"
    for way_to_plugin in plugin, plugin.name:
        run_together(
            [folder / "server", way_to_plugin, endpoint, "1"],
            [folder / "trainer", endpoint, "0", "1", "1"],
            env=BARE | {"LD_LIBRARY_PATH": str(plugin.parent)},
        )


def without_libraries(folder: Path) -> None:
    env = os.environ | {"PKG_CONFIG_LIBDIR": str(folder), "PKG_CONFIG_PATH": "", "CMAKE": "false"}
    pip = ["pip", "install", "--no-build-isolation", "--no-deps", "--target", folder, ROOT]
    for command in ["meson", "setup", folder / "build", ROOT], pip:
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
        said = done.stdout + done.stderr
        assert done.returncode != 0, said
        assert f"apt install {' '.join(PACKAGES)}\n" in said, said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick",
        action="store_true",
        help="try two import orders, and a lighter build from git",
    )
    quick = parser.parse_args().quick
    orders, meson_options = (OPPOSITE_ORDERS, QUICK_BUILD) if quick else (EVERY_ORDER, ())
    checks = {
        "The wheel": lambda folder: from_wheel(folder, orders),
        "pip install from git": lambda folder: from_git(folder, orders, meson_options),
        "C programs built with pkg-config": from_pkg_config,
        "A source install names the missing packages": without_libraries,
    }
    for title, check in checks.items():
        print(title, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            check(Path(folder))
    print("Every install passed")


if __name__ == "__main__":
    main()
