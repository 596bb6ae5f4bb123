"""Wrapped modules and pipeline stages."""

import librefit
import pytest
import torch
from fake_ranks import on_each_rank
from helpers import exact, refused, update
from tiny_models import blank_like, same
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper


def make_net():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(5, 7), nn.Linear(7, 3), nn.Linear(3, 2))
    net.add_module("module", nn.Linear(2, 4))  # not a wrapper, so the name must stay
    return net


def blank_engine():
    return blank_like(make_net().state_dict())


def is_filled(engine):
    return same(engine, make_net().state_dict())


def compiled_and_checkpointed():
    net = make_net()
    net[0] = checkpoint_wrapper(net[0])
    net[1] = torch.compile(checkpoint_wrapper(net[1]), backend="eager")
    return torch.compile(net, backend="eager")


def under_ddp():
    def build():
        return nn.parallel.DistributedDataParallel(compiled_and_checkpointed(), init_sync=False)

    return on_each_rank(1, build)[0]


@pytest.mark.parametrize(
    "make_source",
    [
        under_ddp,
        lambda: nn.DataParallel(make_net()),
        lambda: dict(compiled_and_checkpointed().named_parameters()),
    ],
)
def test_wrapper_prefixes_are_removed(rig, make_source):
    engine = blank_engine()
    update(rig.sender(make_source()), rig.receiver(engine))
    assert is_filled(engine)


@pytest.mark.parametrize("pattern", ["extra", "_orig_mod.extra"])
def test_a_dict_is_skipped_by_either_spelling(rig, pattern):
    source = {**make_net().state_dict(), "_orig_mod.extra": torch.empty(2, device="meta")}
    engine = blank_engine()
    update(rig.sender(source, skip=pattern), rig.receiver(engine))
    assert is_filled(engine)


def test_two_spellings_of_one_name_are_refused(rig):
    with pytest.raises(librefit.UsageError, match=r"'w' and '_orig_mod\.w' both stand for 'w'"):
        rig.sender({"w": torch.ones(2), "_orig_mod.w": torch.zeros(2)})


def test_fsdp1_is_refused(rig):
    from torch.distributed.fsdp import FullyShardedDataParallel

    def build():
        return FullyShardedDataParallel(make_net(), device_id=torch.device("cpu"))

    with pytest.raises(librefit.UsageError, match=r"flattens its parameters.*stream"):
        rig.sender(on_each_rank(2, build)[0])


def stage(*kept):
    net = make_net()
    for name in list(net._modules):
        if name not in kept:
            setattr(net, name, None)
    return net


@pytest.mark.parametrize("idle", [stage(), {}, []])
def test_stages_own_different_tensors_or_none(rig, idle):
    engine = blank_engine()
    update(*rig.ranks([idle, [stage("0"), stage("2")], stage("1", "module")], [engine]))
    assert is_filled(engine)


def test_a_list_of_stages_is_looked_at_afresh(rig):
    stages, engine = [stage("0", "1"), stage("2", "module")], blank_engine()
    peers = rig.sender(stages), rig.receiver(engine)
    update(*peers)
    stages[1][2].bias = nn.Parameter(torch.ones(2))
    update(*peers)
    assert exact(engine["2.bias"], torch.ones(2))


def test_a_missing_stage_is_refused(rig):
    assert "1.weight" in refused(*rig.ranks([stage("0"), stage("2", "module")], [blank_engine()]))


def test_stages_that_reuse_a_name_are_refused(rig):
    with pytest.raises(librefit.UsageError, match="two modules each have their own 'weight'"):
        rig.sender([nn.Linear(2, 3, bias=False), nn.Linear(2, 3, bias=False)])
