"""Megatron-Core layouts under Transformer Engine's names, on plain modules of the same shape.

`integration/run layouts` has the real library, but Transformer Engine needs a GPU.
"""

import random
from types import SimpleNamespace

import librefit
import pytest
import torch
from helpers import model, refused, update
from librefit._survey import Survey
from tiny_models import blank_like, same
from torch import nn

HIDDEN, HEAD, FFN, LAYERS, EXPERTS = 5, 4, 12, 4, 4


def checkpoint(heads, groups, vocabulary):
    shapes = {"model.embed_tokens.weight": (vocabulary, HIDDEN), "model.norm.weight": (HIDDEN,)}
    layer = {
        "input_layernorm": (HIDDEN,),
        "self_attn.q_proj": (heads * HEAD, HIDDEN),
        "self_attn.k_proj": (groups * HEAD, HIDDEN),
        "self_attn.v_proj": (groups * HEAD, HIDDEN),
        "self_attn.o_proj": (HIDDEN, heads * HEAD),
    }
    for expert in range(EXPERTS):
        for name, shape in ("gate", (FFN, HIDDEN)), ("up", (FFN, HIDDEN)), ("down", (HIDDEN, FFN)):
            layer[f"mlp.experts.{expert}.{name}_proj"] = shape
    for index in range(LAYERS):
        shapes |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    return model(shapes)


def put(module, name, tensor):
    *path, leaf = name.split(".")
    for step in path:
        if not hasattr(module, step):
            module.add_module(step, nn.Module())
        module = getattr(module, step)
    module.register_parameter(leaf, nn.Parameter(tensor.clone()))


def make_layer(whole, index, groups, tp, expert_tp, experts):
    def weight(name):
        return whole[f"model.layers.{index}.{name}.weight"]

    def own(tensor, group, dim=0):
        return tensor.chunk(group.size(), dim)[group.rank()]

    layer = nn.Module()
    by_group = [weight(f"self_attn.{each}_proj").view(groups, -1, HIDDEN) for each in "qkv"]
    put(layer, "self_attention.linear_qkv.weight", own(torch.cat(by_group, 1).flatten(0, 1), tp))
    put(layer, "self_attention.linear_qkv.layer_norm_weight", weight("input_layernorm"))
    put(layer, "self_attention.linear_proj.weight", own(weight("self_attn.o_proj"), tp, 1))
    for local, expert in enumerate(experts):
        gate, up, down = (weight(f"mlp.experts.{expert}.{n}_proj") for n in ("gate", "up", "down"))
        fused = torch.cat([own(gate, expert_tp), own(up, expert_tp)])
        put(layer, f"mlp.experts.linear_fc1.weight{local}", fused)
        put(layer, f"mlp.experts.linear_fc2.weight{local}", own(down, expert_tp, 1))
    layer.layer_number, layer.mlp.local_expert_indices = index + 1, experts
    return layer


def make_stage(whole, heads, groups, indexes, rank=0, tp_size=1, expert_tp_size=1):
    """The ranks of tensor parallelism also share out the experts."""
    tp = SimpleNamespace(rank=lambda: rank, size=lambda: tp_size)
    expert_tp = SimpleNamespace(rank=lambda: rank % expert_tp_size, size=lambda: expert_tp_size)
    experts = (
        torch.arange(EXPERTS).chunk(tp_size // expert_tp_size)[rank // expert_tp_size].tolist()
    )
    gpt = nn.Module()
    gpt.decoder = nn.Module()
    layers = [make_layer(whole, index, groups, tp, expert_tp, experts) for index in indexes]
    gpt.decoder.layers = nn.ModuleList(layers)
    real = whole["model.embed_tokens.weight"]
    padded = torch.cat([real, real.new_full((32 - len(real), HIDDEN), torch.nan)])
    if 0 in indexes:
        put(gpt, "embedding.word_embeddings.weight", padded.chunk(tp_size)[rank])
    if LAYERS - 1 in indexes:
        put(gpt, "output_layer.weight", padded.chunk(tp_size)[rank])
        put(gpt, "decoder.final_layernorm.weight", whole["model.norm.weight"])
    gpt.pg_collection = SimpleNamespace(tp=tp, expt_tp=expert_tp)
    gpt.share_embeddings_and_output_weights = True
    gpt.config = SimpleNamespace(
        num_attention_heads=heads,
        num_query_groups=groups,
        kv_channels=HEAD,
        multi_latent_attention=False,
    )
    return gpt


def hf_config(heads=4, vocabulary=30, model_type="qwen3_moe"):
    return SimpleNamespace(model_type=model_type, vocab_size=vocabulary, num_attention_heads=heads)


@pytest.mark.parametrize("seed", range(10))
def test_random_parallelism(rig, seed):
    rng = random.Random(seed)
    groups, vocabulary, tp = rng.choice([1, 2, 4]), rng.randint(1, 32), rng.choice([1, 2, 4])
    heads, expert_tp = rng.choice([4, 12]), rng.choice([n for n in (1, 2, 4) if n <= tp])
    pipeline = rng.choice([[[[0, 1, 2, 3]]], [[[0]], [[1, 2, 3]]], [[[0], [2]], [[1], [3]]]])
    whole = checkpoint(heads, groups, vocabulary)
    trainer = [
        librefit.from_megatron(
            [make_stage(whole, heads, groups, each, rank, tp, expert_tp) for each in stages],
            hf_config(heads, vocabulary),
        )
        for stages in pipeline
        for rank in range(tp)
    ]
    engine = blank_like(whole)
    update(*rig.ranks(trainer, [engine], rng.choice(["bucket", "direct"])))
    assert same(engine, whole)


@pytest.fixture
def gpt():
    return make_stage(checkpoint(4, 2, 30), 4, 2, range(LAYERS))


def test_another_vocabulary_is_refused(rig, gpt):
    source = librefit.from_megatron(gpt, hf_config(vocabulary=32))
    message = refused(rig.sender(source), rig.receiver(blank_like(checkpoint(4, 2, 30))))
    assert "model.embed_tokens.weight: shape [32, 5] in the trainer" in message


@pytest.mark.parametrize(
    "option", ["layernorm_zero_centered_gamma", "rotary_interleaved", "moe_mlp_glu_interleave_size"]
)
def test_options_that_views_cannot_express(gpt, option):
    setattr(gpt.config, option, 32)
    with pytest.raises(librefit.UsageError, match=f"with {option} .* as a stream"):
        librefit.from_megatron(gpt, hf_config())


def test_bad_arguments(gpt):
    with pytest.raises(librefit.UsageError, match=r"model type 'gemma2'.* as a stream"):
        librefit.from_megatron(gpt, hf_config(model_type="gemma2"))
    with pytest.raises(librefit.UsageError, match="4 attention heads, but hf_config has 8"):
        librefit.from_megatron(gpt, hf_config(heads=8))
    with pytest.raises(librefit.UsageError, match="GPTModel, not Linear"):
        librefit.from_megatron(nn.Linear(2, 3), hf_config())


def test_an_unknown_tensor_is_refused_unless_skipped(gpt):
    put(gpt, "mtp.layers.0.eh_proj.weight", torch.ones(2, 3))
    source = librefit.from_megatron(gpt, hf_config())
    with pytest.raises(
        librefit.UsageError, match=r"'mtp\.layers\.0\.eh_proj\.weight' has no known"
    ):
        Survey(source, []).look()
    survey = Survey(source, ["mtp.*"])
    assert survey.look()[1]
    assert survey.look()[1] is None
