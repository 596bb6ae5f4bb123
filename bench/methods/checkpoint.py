"""From a safetensors file in memory, by `refit push` or by loading it. Saving it is not timed."""

import json
import subprocess
from pathlib import Path

import torch

from bench.methods.seat import Seat, Update
from bench.values import Tensors

_HEADER_LENGTH_BYTES = 8


def _path(seat: Seat) -> Path:
    return seat.venue.folder / "model.safetensors"


def saved_tensors(seat: Seat) -> Tensors:
    """Save a checkpoint, and return views of the file, so that writing to them saves another."""
    from safetensors.torch import save_file  # the other methods run without it

    path, dtype = _path(seat), seat.workload.trainer_dtype
    save_file({name: torch.empty(box.shape, dtype=dtype) for name, box in seat.boxes.items()}, path)
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")))
        start = file.tell()
    data = torch.from_file(str(path), True, path.stat().st_size, dtype=torch.uint8)[start:]
    return {
        name: data[slice(*header[name]["data_offsets"])].view(dtype).view(box.shape)
        for name, box in seat.boxes.items()
    }


def pusher(seat: Seat, method: str) -> Update:
    """The time includes starting the command, and the receivers finding it."""
    command = [seat.venue.build / "cli/refit", "push", _path(seat), seat.venue.endpoint(method)]
    command += ["--receivers", str(seat.workload.engines)]

    def update() -> None:
        if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise RuntimeError(result.stderr)

    return update


def announcer(seat: Seat) -> Update:
    return seat.hand_over


def loader(seat: Seat) -> Update:
    """Map the file and copy this rank's slices out, as an engine's own loader does."""
    from safetensors import safe_open

    slices = {name: box.slices for name, box in seat.boxes.items()}

    def load(trainer: int) -> None:
        with safe_open(_path(seat), framework="pt") as file:
            for name, tensor in seat.tensors.items():
                tensor.copy_(file.get_tensor(name)[slices[name]])

    return lambda: seat.take_over(load)
