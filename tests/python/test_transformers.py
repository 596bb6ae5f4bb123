"""transformers models under their checkpoints' names."""

import random
import weakref

import librefit
import pytest
import torch
from fake_ranks import on_each_rank
from helpers import refused, untouched, update
from librefit._survey import Survey
from tiny_models import blank_like, make_model, same, saved
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.placement_types import _StridedShard
from transformers import core_model_loading as loading


@pytest.mark.parametrize("model_type", ["llama", "mixtral", "qwen3_moe", "gpt_oss"])
def test_the_engine_gets_what_save_pretrained_writes(rig, route, tmp_path, model_type):
    model = make_model(model_type, 1)
    checkpoint = saved(model, tmp_path)
    engine = blank_like(checkpoint)
    source = librefit.from_transformers(torch.compile(model, backend="eager"))
    assert set(update(rig.sender(source, route), rig.receiver(engine))[0].routes) == {route}
    assert same(engine, checkpoint)


def test_an_engine_with_fused_experts_takes_a_checkpoint(rig, tmp_path):
    trained, engine = make_model("mixtral", 1), make_model("mixtral", 2)
    update(rig.sender(saved(trained, tmp_path)), rig.receiver(librefit.from_transformers(engine)))
    assert same(engine.state_dict(), trained.state_dict())


def test_fused_experts_are_refused_without_the_adapter(rig, tmp_path):
    model = make_model("qwen3_moe", 1)
    engine = blank_like(saved(model, tmp_path))
    message = refused(rig.sender(model), rig.receiver(engine))
    assert "experts.gate_up_proj" in message
    assert "experts.0.down_proj.weight" in message
    assert untouched(*engine.values())


@pytest.mark.parametrize("seed", range(4))
def test_fused_experts_sharded_at_random(rig, tmp_path, seed):
    def build():
        rng, model = random.Random(seed), make_model("qwen3_moe", 1)
        mesh = init_device_mesh("cpu", (2, 3))
        for module in model.modules():
            for name, whole in module._parameters.items():
                if whole is not None and whole.ndim == 3:
                    outer = rng.choice([Shard(0), Shard(1), Shard(2), Replicate()])
                    inner = rng.choice([Shard(0), Shard(1), _StridedShard(1, split_factor=2)])
                    shard = distribute_tensor(whole, mesh, [outer, inner], src_data_rank=None)
                    module._parameters[name] = torch.nn.Parameter(shard)
        return librefit.from_transformers(model)

    checkpoint = saved(make_model("qwen3_moe", 1), tmp_path)
    engine = blank_like(checkpoint)
    update(*rig.ranks(on_each_rank(6, build), [engine]))
    assert same(engine, checkpoint)


def test_a_parameter_is_cut_again_when_it_moves_and_its_old_memory_is_let_go(rig, tmp_path):
    model = make_model("qwen3_moe", 1)
    engine = blank_like(saved(model, tmp_path))
    peers = rig.sender(librefit.from_transformers(model)), rig.receiver(engine)
    update(*peers)
    fused = model.model.layers[1].mlp.experts.gate_up_proj
    old_memory = weakref.ref(fused.untyped_storage())
    fused.data = fused.data + 1
    assert old_memory() is None
    update(*peers)
    assert same(engine, saved(model, tmp_path))


def test_unchanged_parameters_are_not_cut_again():
    survey = Survey(librefit.from_transformers(make_model("qwen3_moe", 1)), [])
    parameters, pieces = survey.look()
    assert len(pieces) > len(parameters)
    assert survey.look()[1] is None


def converted(*conversions):
    """A model that was loaded from a checkpoint in another layout."""
    model = make_model("llama", 1)
    model._weight_conversions = [loading.WeightConverter(*each) for each in conversions]
    return model


def test_transposed_and_joined_checkpoint_tensors(rig, tmp_path):
    model = converted(
        ("o_proj.weight", "o_proj.weight", [loading.Transpose(0, 1)]),
        ("mlp.both.weight", ["mlp.gate_proj.weight", "mlp.up_proj.weight"], [loading.Chunk(1)]),
    )
    checkpoint = saved(model, tmp_path)
    assert checkpoint["model.layers.0.mlp.both.weight"].shape == (20, 24)
    engine = blank_like(checkpoint)
    update(rig.sender(librefit.from_transformers(model)), rig.receiver(engine))
    assert same(engine, checkpoint)


class Doubling(loading.ConversionOps):
    def convert(self, tensors, target_patterns, **_):
        return {target_patterns[0]: next(iter(tensors.values()))[0].mul_(2)}

    @property
    def reverse_op(self):
        return self


@pytest.mark.parametrize("operation", [loading.Interleave(0), Doubling()])
def test_what_is_not_a_view_is_refused_unless_skipped(operation):
    source = librefit.from_transformers(converted(("q_proj.weight", "q_proj.weight", [operation])))
    with pytest.raises(librefit.UsageError, match=r"q_proj\.weight' is not a view.*stream"):
        Survey(source, []).look()
    assert Survey(source, ["*q_proj*"]).look()[1]


def test_other_modules_are_refused():
    with pytest.raises(
        librefit.UsageError, match="expected a transformers PreTrainedModel, not Lin"
    ):
        librefit.from_transformers(torch.nn.Linear(2, 3))
