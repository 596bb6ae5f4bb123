"""The pause for a refit, beside saving a GGUF to tmpfs and loading that.

Each figure runs from the trainer's first move until an idle server can take a request. The saving
side gets every advantage: one unsharded process, a ready-made header, mapped weights, no warm-up,
and the old server's shutdown left out.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gguf
import librefit
import torch
from llama_cpp_gguf import as_bytes, gguf_tensors, write_gguf
from llama_cpp_models import PRETRAINED, checkpoint, load
from llama_cpp_server import ONE_SLOT, Server, shim_settings, wait_until
from llama_cpp_traffic import PROMPTS
from transformers import PreTrainedModel

ROUNDS = 7
DTYPE = torch.bfloat16
QUICK_START = (*ONE_SLOT, "--ctx-size", 512, "--no-warmup", "--fit", "off")


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median(measure: Callable[[], float]) -> float:
    """The first round, which plans and fills caches, is left out."""
    return statistics.median([measure() for _ in range(ROUNDS + 1)][1:])


def time_save(model: PreTrainedModel, path: Path) -> float:
    reader = gguf.GGUFReader(path)
    header = reader.data[: reader.data_offset].tobytes()
    offsets = {tensor.name: tensor.data_offset for tensor in reader.tensors}
    copy = path.with_name("saved.gguf")

    def save() -> None:
        with copy.open("wb") as file:
            file.write(header)
            for name, tensor in gguf_tensors(model.config, model.state_dict(), DTYPE):
                file.seek(offsets[name])
                file.write(as_bytes(tensor))

    def measure() -> float:
        copy.unlink(missing_ok=True)
        return seconds(save)

    result = median(measure)
    assert copy.read_bytes() == path.read_bytes()
    return result


def time_restart(path: Path) -> float:
    def measure() -> float:
        start = time.perf_counter()
        with Server(path, *QUICK_START):
            return time.perf_counter() - start

    return median(measure)


def time_wake(path: Path) -> float:
    """A server that wakes from sleep loads its file again, in the same process."""

    def measure() -> float:
        wait_until(lambda: server.call("/props")["is_sleeping"], "sleep")
        return seconds(lambda: server.call("/tokenize", {"content": ""}))

    with Server(path, *QUICK_START, "--sleep-idle-seconds", 1) as server:
        return median(measure)


def time_refit(model: PreTrainedModel, path: Path, endpoint: str) -> float:
    def refit() -> None:
        sender.push()
        server.call("/tokenize", {"content": ""})

    server = Server(path, *QUICK_START, settings=shim_settings(endpoint))
    with server, librefit.Sender(model, endpoint) as sender:
        before = server.ask(PROMPTS[0])
        result = median(lambda: seconds(refit))
        assert server.ask(PROMPTS[0]) == before  # the weights sent are those of the file
    return result


def print_times(folder: Path) -> None:
    start, endpoint = checkpoint(PRETRAINED, folder), f"ipc://{folder}/refit"
    model = load(start)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as tmpfs:
        path = write_gguf(start, model.state_dict(), DTYPE, Path(tmpfs) / "model.gguf")
        print(f"{PRETRAINED}, fp32 to {path.stat().st_size / 1e6:.0f} MB of BF16")
        save = time_save(model, path)
        reloads = {"restart": time_restart(path), "wake from sleep": time_wake(path)}
        refits = {"refit by bucket": time_refit(model, path, endpoint)}
        librefit.share(model)
        refits["refit after share"] = time_refit(model, path, endpoint)

    baseline = save + min(reloads.values())
    for name, taken in {"save to tmpfs": save, **reloads, "save, faster reload": baseline}.items():
        print(f"{name:20}{taken * 1e3:8.1f} ms")
    for name, taken in refits.items():
        print(f"{name:20}{taken * 1e3:8.1f} ms, {baseline / taken:.1f} times shorter")
