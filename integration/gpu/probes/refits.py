"""Small refits through librefit, with both sides in this process."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import librefit
import torch

from bench.devices import DEVICES
from bench.figures import record
from bench.values import Tensors, bits, identical

ROUTES = ("bucket", "direct")
FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
PATIENCE = 60
FINISHED = "Every refit was right."


@contextlib.contextmanager
def _connected(source: Tensors, destination: Tensors, route: str) -> Iterator[Callable[[], None]]:
    """Yield what runs one update by `route`."""
    if route == "direct":
        librefit.share(source)
    with (
        ThreadPoolExecutor(1) as pool,
        tempfile.TemporaryDirectory() as folder,
        librefit.Sender(source, f"ipc://{folder}/r", timeout=PATIENCE) as sender,
        librefit.Receiver(destination, f"ipc://{folder}/r", timeout=PATIENCE) as receiver,
    ):

        def update() -> None:
            pulled = pool.submit(receiver.pull, PATIENCE)
            sender.push()
            if list(routes := pulled.result().routes) != [route]:
                raise AssertionError(f"expected the {route} route, not {routes}")

        yield update


def _refit(source: Tensors, destination: Tensors, route: str) -> None:
    with _connected(source, destination, route) as update:
        update()


def graph_sees_new_weights(device: str) -> None:
    for route in ROUTES:
        record(f"after {route}", _graph_follows(device, route))


@torch.no_grad()
def _graph_follows(device: str, route: str) -> bool:
    """Small whole numbers make the product exact, so the host can say what it must be."""
    inputs = torch.randint(-1, 2, (64, 128)).float()
    source = {"weight": torch.zeros(128, 96, device=device)}
    weight = torch.zeros(128, 96, dtype=torch.bfloat16, device=device)
    batch, outputs = inputs.to(weight), weight.new_empty(64, 96)
    graph = DEVICES[device]().capture(lambda: torch.mm(batch, weight, out=outputs))
    answers = []
    with _connected(source, {"weight": weight}, route) as update:
        for _ in range(3):
            new = torch.randint(-2, 3, (128, 96)).float()
            source["weight"].copy_(new)
            update()
            graph.replay()
            answers.append(torch.equal(outputs.float().cpu(), inputs @ new))
    return all(answers)


def casts_agree(device: str) -> None:
    """Compare librefit's casts on the device, by both routes, with its casts on the host."""
    awkward = {dtype: _awkward_values(dtype) for dtype in FLOATS}
    pairs = {f"{a} to {b}": (awkward[a], b) for a, b in itertools.permutations(FLOATS, 2)}

    def cast(where: str, route: str) -> Tensors:
        source = {name: values.to(where, copy=True) for name, (values, _) in pairs.items()}
        target = {name: torch.ones_like(source[name], dtype=to) for name, (_, to) in pairs.items()}
        _refit(source, target, route)
        return {name: tensor.cpu() for name, tensor in target.items()}

    host, results = cast("cpu", "bucket"), [cast(device, route) for route in ROUTES]
    record("device equals host", _agree(host, *results))
    # Some versions of PyTorch round f64 twice on its way to a 16-bit type.
    narrow = {name: pair for name, pair in pairs.items() if pair[0].dtype != torch.float64}
    theirs = {name: values.to(device).to(to).cpu() for name, (values, to) in narrow.items()}
    record("PyTorch's too, f64 apart", _agree(theirs, *results))


def _awkward_values(dtype: torch.dtype) -> torch.Tensor:
    """Every 16-bit pattern, each point halfway between two and its neighbours, and random bits."""
    patterns = torch.arange(-(2**15), 2**15).to(torch.int16)
    if dtype.itemsize == 2:
        return patterns.view(dtype)
    exact = torch.cat([patterns.view(half).double() for half in (torch.float16, torch.bfloat16)])
    points = bits(torch.cat([exact, (exact + exact.roll(1)) / 2]).to(dtype))
    noise = torch.randint(256, (dtype.itemsize << 18,), dtype=torch.uint8).view(points.dtype)
    return torch.cat([points - 1, points, points + 1, noise]).view(dtype)


def _agree(expected: Tensors, *results: Tensors) -> bool:
    """A NaN need only stay a NaN. Differences are printed."""
    agree = True
    for (name, right), result in itertools.product(expected.items(), results):
        wrong = (bits(result[name]) != bits(right)) & ~(result[name].isnan() & right.isnan())
        if wrong.any():
            print(f"{name}: {result[name][wrong][:4].tolist()}, not {right[wrong][:4].tolist()}")
            agree = False
    return agree


def use_every_kernel_path(device: str) -> None:
    """Refit wide, ragged, misaligned, strided and transposed views, and one that is hashed."""
    views: dict[str, Callable[[Callable[..., torch.Tensor]], torch.Tensor]] = {
        "wide": lambda new: new(300, 1024),
        "ragged": lambda new: new(37, 129),
        "misaligned": lambda new: new(4100)[1:],
        "columns": lambda new: new(65, 200)[:, 72:],
        "stepped": lambda new: new(33, 50)[:, 1::2],
        "transposed": lambda new: new(70, 131).t(),
        "scalar": lambda new: new(1)[0],
    }
    for route, dtype in itertools.product(ROUTES, (torch.bfloat16, torch.float32)):
        target = {
            name: view(lambda *shape: torch.zeros(shape, dtype=torch.bfloat16, device=device))
            for name, view in views.items()
        }
        values = {name: torch.randn(view.shape).to(dtype) for name, view in target.items()}
        target["tied"], values["tied"] = target["ragged"], values["ragged"]
        _refit({name: each.to(device, copy=True) for name, each in values.items()}, target, route)
        for name, each in values.items():
            if not identical(target[name].cpu(), each.bfloat16()):
                raise AssertionError(f"'{name}' is wrong from {dtype} by the {route} route")
    print(FINISHED)
