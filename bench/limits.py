"""What the machine could do at best, for the same bytes."""

import functools
import subprocess

import torch

from bench import devices
from bench.options import Options
from bench.race import Limit
from bench.workloads import Workload

MOST_COPIES = 4
MESSAGE_BYTES = (64 << 10, 256 << 10, 1 << 20, 4 << 20)
TRIAL_SHARE = 8


@functools.cache
def _copier(name: str, size: int) -> tuple[devices.Device, torch.Tensor]:
    return devices.DEVICES[name](), torch.full((2, size), 0xA5, dtype=torch.uint8, device=name)


def copy(options: Options, workload: Workload) -> Limit:
    """Read each source byte and write each destination byte once, at the rate of large copies."""
    size = devices.DEVICES[options.device].large_copy_bytes
    # A tiny scale is for trying the harness, which a large copy would only hold up.
    device, spare = _copier(options.device, size if options.scale >= 0.01 else size >> 6)
    copies = min(MOST_COPIES, -(-workload.traffic // spare.nbytes))

    def work() -> None:
        for _ in range(copies):
            device.copy(*spare)

    def sample() -> float:
        device.copy(*spare[:, : 1 << 20])  # so that waking the device is not counted
        return devices.seconds(device, work) * workload.traffic / (copies * spare.nbytes)

    return sample


def wire(options: Options, workload: Workload) -> Limit:
    """Stream the destination's bytes over bare ZeroMQ with CURVE, in its best size of message."""
    program, total = options.build / "bench/wire", workload.destination_bytes
    connections = workload.trainers * workload.engines

    def stream(size: int, message: int) -> float:
        return float(subprocess.check_output([program, *map(str, (size, connections, message))]))

    best = min(MESSAGE_BYTES, key=functools.partial(stream, total // TRIAL_SHARE))
    return functools.partial(stream, total, best)
