"""Cases in which the server must not start, and must say what to do instead."""

import os
import shutil
import subprocess
from pathlib import Path

from llama_cpp_server import PREFIX, SHIM, Server, shim_settings
from llama_cpp_serving import Versions


def check_refused(server: Server, *phrases: str) -> None:
    status, log = server.wait()
    said = "".join(line for line in log.splitlines() if "librefit: " in line)
    assert status == 1 and all(phrase in said for phrase in phrases), (status, log)


def quantised_model_is_refused(folder: Path) -> None:
    versions, quantised = Versions(folder), folder / "q4.gguf"
    command = [PREFIX / "bin/llama-quantize", versions.old, quantised, "q4_0", "1"]
    subprocess.run(command, check=True, capture_output=True)
    server = Server(quantised, settings=shim_settings(versions.endpoint))
    check_refused(server, "is quantised", "--outtype bf16")


def other_architecture_is_refused(folder: Path) -> None:
    check_refused(Versions(folder, "gemma").serve(), "'gemma'", "qwen3moe")


def bad_settings_are_refused(folder: Path) -> None:
    versions = Versions(folder)
    check_refused(Server(versions.old, settings={"LD_PRELOAD": str(SHIM)}), "set REFIT_ENDPOINT")
    check_refused(Server(versions.old, settings=shim_settings("refit")), "ipc://")
    keyless = shim_settings("tcp://127.0.0.1:29600", REFIT_KEY="")
    check_refused(Server(versions.old, settings=keyless), "refit keygen")
    for name in "REFIT_DRAIN", "REFIT_TIMEOUT", "REFIT_EXPERTS":
        check_refused(versions.serve(**{name: "-1"}), f"{name} is '-1'")


def unknown_build_is_refused(folder: Path) -> None:
    """A library behind the shim stands in for one function of another build."""
    versions, library = Versions(folder), folder / "other.so"
    builds = {
        "ggml 9.9.9": 'const char *ggml_version(void) { return "9.9.9"; }',
        "unknown llama_model_params": "struct params { long words[12]; };"
        "struct params llama_model_default_params(void) { return (struct params){0}; }",
    }
    for phrase, source in builds.items():
        compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(compiler, input=source, text=True, check=True)
        check_refused(versions.serve(LD_PRELOAD=f"{SHIM} {library}"), phrase, "build 9222")


def only_llama_server_is_touched(folder: Path) -> None:
    def run(*command: object) -> tuple[int, str]:
        environment = os.environ | shim_settings(f"ipc://{folder}/refit")
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        return result.returncode, result.stderr

    assert run("true") == (0, "")
    status, log = run(PREFIX / "bin/llama-simple", "-m", Versions(folder).old)
    assert status == 1 and "do not preload it into llama-simple" in log, log
    # Like a statically linked server, this exports nothing of llama.cpp.
    status, log = run(shutil.copy(shutil.which("true"), folder / "llama-server"))
    assert status == 1 and "with shared libraries" in log, log


CASES = [
    quantised_model_is_refused,
    other_architecture_is_refused,
    bad_settings_are_refused,
    unknown_build_is_refused,
    only_llama_server_is_touched,
]
