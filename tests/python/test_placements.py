"""Random DTensor layouts, cut by PyTorch itself."""

import math
import random

import librefit
import pytest
import torch
from fake_ranks import on_each_rank
from helpers import blank, exact, holds, model, poisoned, update, values
from librefit._survey import Survey
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor._dtensor_spec import ShardOrderEntry
from torch.distributed.tensor.placement_types import _StridedShard


def spread(whole, mesh, placements):
    return distribute_tensor(whole, mesh, placements, src_data_rank=None)


def random_shapes(rng, ndim):
    return {f"t{index}": [rng.randint(1, 13) for _ in range(ndim)] for index in range(12)}


@pytest.mark.parametrize("seed", range(8))
def test_fsdp2_over_tensor_and_expert_parallelism(rig, seed):
    rng = random.Random(seed)
    outer, inner = [((3,), (2,)), ((2, 2), (2,)), ((2,), (2, 2)), ((3,), (3,))][seed % 4]
    shapes = random_shapes(rng, 3)
    choices = [Shard(0), Shard(0), Shard(1), Shard(2), Replicate()]
    placements = {name: rng.choices(choices, k=len(inner)) for name in shapes}
    names = tuple("abc"[: len(outer + inner)])

    def build():
        mesh = init_device_mesh("cpu", outer + inner, mesh_dim_names=names)
        net = nn.Module()
        for name, whole in model(shapes).items():
            shard = spread(whole, mesh[names[len(outer) :]], placements[name])
            net.register_parameter(name, nn.Parameter(shard))
        return fully_shard(net, mesh=mesh[names[: len(outer)]])

    engine = blank(shapes)
    update(*rig.ranks(on_each_rank(math.prod(outer + inner), build), [engine]))
    assert holds(engine, 1)


@pytest.mark.parametrize("seed", range(4))
def test_real_strides_on_both_sides(rig, route, seed):
    rng = random.Random(seed)
    shapes = random_shapes(rng, 2)

    def side(grid, version):
        # A stride equal to the later mesh dimension's size would be FSDP2's kind.
        strides = [[n for n in (2, 3, 4) if n != grid[1]], (2, 3)]
        placements = {
            name: [
                rng.choice([_StridedShard(dim, split_factor=rng.choice(each)), Shard(dim)])
                for dim, each in zip(rng.choices((0, 1), k=2), strides, strict=True)
            ]
            for name in shapes
        }

        def build():
            mesh = init_device_mesh("cpu", grid)
            return {n: spread(t, mesh, placements[n]) for n, t in model(shapes, version).items()}

        return build

    trainer = on_each_rank(4, side((2, 2), 1))
    state = rng.getstate()
    engine = on_each_rank(6, side((2, 3), 0))
    rng.setstate(state)
    expected = on_each_rank(6, side((2, 3), 1))
    update(*rig.ranks(trainer, engine, route))
    for got, wanted in zip(engine, expected, strict=True):
        assert all(exact(got[name]._local_tensor, wanted[name]._local_tensor) for name in shapes)


def test_a_stated_shard_order_is_followed(rig):
    whole = values("w", (8, 3))

    def build():
        mesh = init_device_mesh("cpu", (2, 2))
        first, second = mesh.get_coordinate()
        local = whole.chunk(2)[second].chunk(2)[first]
        tensor = DTensor.from_local(local, mesh, [Shard(0), Shard(0)], run_check=False)
        tensor._spec.shard_order = (ShardOrderEntry(0, (1, 0)),)
        return {"w": tensor}

    engine = {"w": poisoned((8, 3))}
    update(*rig.ranks(on_each_rank(4, build), [engine]))
    assert holds(engine, 1)


def test_a_piece_may_be_a_strided_dtensor(rig):
    whole = values("w", (11, 3))

    def build():
        mesh = init_device_mesh("cpu", (2,))
        rest = spread(whole[3:], mesh, [_StridedShard(0, split_factor=2)])
        return [
            librefit.Piece("w", whole[:3], shape=(11, 3)),
            librefit.Piece("w", rest, shape=(11, 3), offset=(3, 0)),
        ]

    engine = {"w": poisoned((11, 3))}
    update(*rig.ranks(on_each_rank(2, build), [engine]))
    assert holds(engine, 1)


@pytest.mark.parametrize(
    ("placements", "message"),
    [
        ([Shard(0), Partial()], "'w' is placed as Partial"),
        ([_StridedShard(0, split_factor=2)] * 2, "'w' is strided twice along dimension 0"),
        ([Shard(0), Shard(1)], r"'w' has a local shard of \[2, 3\], but its placements give"),
    ],
)
def test_refused_placements(rig, placements, message):
    def build():
        mesh = init_device_mesh("cpu", (2, 2))
        return DTensor.from_local(torch.ones(2, 3), mesh, placements, shape=(8, 3), stride=(3, 1))

    with pytest.raises(librefit.UsageError, match=message):
        rig.sender({"w": on_each_rank(4, build)[0]})


def test_strided_shards_are_cut_only_when_they_move():
    def build():
        mesh = init_device_mesh("cpu", (2,))
        return spread(values("w", (8, 3)), mesh, [_StridedShard(0, split_factor=2)])

    tensor = on_each_rank(2, build)[1]
    survey = Survey({"w": tensor}, [])
    assert [piece[3] for piece in survey.look()[1]] == [(2, 0), (6, 0)]
    assert survey.look()[1] is None
    tensor._local_tensor = tensor._local_tensor.clone()
    assert survey.look()[1][0][1].data_ptr() == tensor._local_tensor.data_ptr()
