"""One side of a refit, with pyzmq traffic beside it, as install_refit.py runs it.

usage: install_peer.py trainer|engine FOLDER local|global MODULE...
"""

import ctypes
import importlib
import sys
from pathlib import Path

STEPS = 2
PATIENCE = 120


def loaded_libzmqs() -> set[str]:
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[-1] for line in lines if "/libzmq" in line}


def import_in_order(modules: list[str], scope: str) -> None:
    """With the scope "global", each libzmq offers its symbols to all that is loaded after it."""
    for module in modules:
        importlib.import_module(module)
        for path in loaded_libzmqs() if scope == "global" else ():
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


role, folder, scope, *order = sys.argv[1:]
import_in_order(order, scope)

import librefit  # noqa: E402
import torch  # noqa: E402
import zmq  # noqa: E402


def weights(version: int) -> dict[str, torch.Tensor]:
    torch.manual_seed(version)
    return {"embedding": torch.randn(1000, 300), "bias": torch.randn(7)}


def train(chat: zmq.Socket, endpoint: str) -> None:
    chat.bind(f"ipc://{folder}/chat")
    held = weights(0)
    with librefit.Sender(held, endpoint, timeout=PATIENCE) as sender:
        for version in range(1, STEPS + 1):
            held.update(weights(version))
            sender.push()
            assert chat.recv_json() == version
    chat.send_json("pushed")


def serve(chat: zmq.Socket, endpoint: str) -> None:
    chat.connect(f"ipc://{folder}/chat")
    held = {name: tensor.bfloat16() for name, tensor in weights(0).items()}
    with librefit.Receiver(held, endpoint, timeout=PATIENCE) as receiver:
        for version in range(1, STEPS + 1):
            assert receiver.pull(wait=PATIENCE).version == version
            assert all(torch.equal(held[n], t.bfloat16()) for n, t in weights(version).items())
            chat.send_json(version)
    assert chat.recv_json() == "pushed"


assert Path(librefit.__file__).is_relative_to(sys.prefix), librefit.__file__
with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
    socket.rcvtimeo = socket.linger = PATIENCE * 1000
    {"trainer": train, "engine": serve}[role](socket, f"ipc://{folder}/refit")
