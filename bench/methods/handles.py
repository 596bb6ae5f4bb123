"""One IPC handle for each tensor: vLLM's default, and NeMo RL before it packed.

The engine maps the trainer's own tensors, so there is one pass unless they must be cast first.
"""

from bench.methods.seat import Seat, Update

GROUP_BYTES = 4 << 30  # NeMo RL's default, which bounds the cast copies


def trainer(seat: Seat) -> Update:
    groups = list(seat.groups(GROUP_BYTES // seat.engine_dtype.itemsize))
    casts = any(tensor.dtype != seat.engine_dtype for tensor in seat.tensors.values())

    def send(names: dict[str, slice]) -> int:
        tensors = {name: seat.tensors[name].detach().to(seat.engine_dtype) for name in names}
        seat.device.synchronize()
        seat.pipe.send(tensors)
        seat.pipe.recv()
        return sum(tensor.nbytes for tensor in tensors.values()) if casts else 0

    def update() -> int:
        staging = max(map(send, groups))
        seat.pipe.send({})
        return staging

    return update


def engine(seat: Seat) -> Update:
    def update() -> int:
        while tensors := seat.pipe.recv():
            for name in tensors:
                seat.tensors[name].copy_(tensors[name])
            seat.device.synchronize()
            tensors.clear()  # the trainer can reuse only memory that has been let go
            seat.pipe.send(None)
        return 0

    return update
