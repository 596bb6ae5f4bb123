"""One IPC handle for each tensor: vLLM's default, and NeMo RL before it packed.

The engine maps the trainer's own tensors, so there is one pass unless they must be cast first.
It takes one rank a side.
"""

from bench.methods.packed import grouped
from bench.methods.seat import Details, Seat, Update

GROUP_BYTES = 4 << 30  # NeMo RL's default, which bounds the cast copies


def trainer(seat: Seat) -> Update:
    dtype, (pipe,) = seat.workload.engine_dtype, seat.pipes
    sizes = {name: tensor.numel() for name, tensor in seat.tensors.items()}
    groups = list(grouped(sizes, GROUP_BYTES // dtype.itemsize))
    casts = seat.workload.trainer_dtype != dtype

    def send(names: dict[str, slice]) -> int:
        tensors = {name: seat.tensors[name].detach().to(dtype) for name in names}
        seat.device.synchronize()
        pipe.send(tensors)
        pipe.recv()
        return sum(tensor.nbytes for tensor in tensors.values()) if casts else 0

    def update() -> Details:
        staging = max(map(send, groups))
        pipe.send({})
        return {"staging_bytes": staging}

    return update


def engine(seat: Seat) -> Update:
    (pipe,) = seat.pipes

    def update() -> None:
        while tensors := pipe.recv():
            for name in tensors:
                seat.tensors[name].copy_(tensors[name])
            seat.device.synchronize()
            tensors.clear()  # the trainer can reuse only memory that has been let go
            pipe.send(None)

    return update
