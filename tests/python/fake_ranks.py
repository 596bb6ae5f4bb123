"""Every rank's DTensors in one process, made under PyTorch's process group that sends nothing."""

import torch.distributed as dist
from torch.distributed.tensor import debug
from torch.testing._internal.distributed.fake_pg import FakeStore


def on_each_rank(world_size, build):
    """Return what `build()` gives as each rank in turn."""
    built = []
    for rank in range(world_size):
        dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=world_size)
        try:
            built.append(build())
        finally:
            dist.destroy_process_group()
            debug._clear_sharding_prop_cache()  # it would hand one rank's mesh to the next
    return built
