"""DTensors and FSDP2 on real Gloo ranks."""

import os

import librefit
import pytest
import torch
import torch.distributed as dist
from helpers import blank, exact, holds, model, poisoned
from torch import nn

SHAPES = {
    "uneven": (10, 7),
    "mostly_empty": (2, 7),
    "twice": (11, 3),
    "grid": (5, 9),
    "part": (3, 4),
}


def join_group(endpoint, rank, world_size):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = endpoint.replace("ipc://", "file://") + ".store"
    dist.init_process_group("gloo", store, rank=rank, world_size=world_size)


def push_dtensors(endpoint, pipe, rank):
    from torch.distributed.tensor import (
        DTensor,
        Partial,
        Replicate,
        Shard,
        distribute_tensor,
        init_device_mesh,
    )

    join_group(endpoint, rank, 4)
    line, grid = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    placements = {
        "uneven": (line, [Shard(0)]),
        "mostly_empty": (line, [Shard(0)]),
        "twice": (grid, [Shard(0), Shard(0)]),
        "grid": (grid, [Shard(1), Shard(0)]),
        "part": (grid, [Replicate(), Shard(1)]),
    }
    tensors = {n: distribute_tensor(whole, *placements[n]) for n, whole in model(SHAPES).items()}
    with pytest.raises(librefit.UsageError, match="'sum' is placed as Partial"):
        librefit.Sender({"sum": DTensor.from_local(torch.ones(2), line, [Partial()])}, endpoint)
    with librefit.Sender(tensors, endpoint) as sender:
        pipe.send(sender.push().version)


def test_uneven_empty_and_two_dimensional_shards(rig):
    engine = blank(SHAPES)
    pipes = [rig.process(push_dtensors, rank)[1] for rank in range(4)]
    assert rig.receiver(engine).pull(wait=100)
    assert [pipe.recv() for pipe in pipes] == [1] * 4
    assert holds(engine, 1)


def make_net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1))


def train_with_fsdp(endpoint, pipe, rank):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    join_group(endpoint, rank, 2)
    nets = [make_net(), make_net()]
    for net in nets:
        for module in (net[0], net):
            fully_shard(module, mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    optimizers = [torch.optim.AdamW(net.parameters(), lr=0.1) for net in nets]
    librefit.share(nets[0])
    with librefit.Sender(nets[0], endpoint) as sender:
        for _ in range(3):
            batch = torch.rand(4, 5) + rank
            for net, optimizer in zip(nets, optimizers, strict=True):
                optimizer.zero_grad()
                net(batch).square().sum().backward()
                optimizer.step()
            with torch.no_grad():
                nets[0](batch)  # this leaves the root gathered, in bf16
            routes = set(sender.push().routes)
            twin = {name: p.full_tensor().tolist() for name, p in nets[1].named_parameters()}
            pipe.send((routes, twin))


def test_fsdp2_trains_as_its_unshared_twin_does_and_sends_master_weights(rig):
    engine = {name: poisoned(p.shape, p.dtype) for name, p in make_net().named_parameters()}
    receiver = rig.receiver(engine)
    pipes = [rig.process(train_with_fsdp, rank)[1] for rank in range(2)]
    for _ in range(3):
        assert receiver.pull(wait=100)
        routes, twin = pipes[0].recv()
        assert routes == {"direct"}
        assert all(exact(engine[name], torch.tensor(whole)) for name, whole in twin.items())
