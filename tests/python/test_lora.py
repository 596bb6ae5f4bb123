"""LoRA streams, against PEFT's own merge of a copy of the model."""

import copy

import librefit
import pytest
import torch
from tiny_models import make_model, randomized, same, saved
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from transformers import core_model_loading as loading

peft = pytest.importorskip("peft", reason="these tests compare with peft, which is not installed")

CASES = {
    "plain": ("llama", {"target_modules": "all-linear"}),
    "rslora": ("llama", {"target_modules": ["q_proj"], "use_rslora": True}),
    "dora": ("llama", {"target_modules": ["k_proj", "down_proj"], "use_dora": True}),
    "embedding": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}),
    "saved": ("llama", {"target_modules": ["v_proj"], "modules_to_save": ["lm_head", "norm"]}),
    "tokens": ("llama", {"target_modules": ["v_proj"], "trainable_token_indices": [3, 5]}),
    "experts": ("qwen3_moe", {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}),
    "renamed": ("mixtral", {"target_modules": ["o_proj"]}),
}


def adapted(base, **options):
    return randomized(peft.get_peft_model(base, peft.LoraConfig(r=3, lora_alpha=7, **options)))


def streamed(model):
    stream = librefit.merged_lora(model)
    pairs = [(name, tensor.clone()) for name, tensor in stream]
    assert {name: (t.shape, t.dtype) for name, t in pairs} == {
        name: (t.shape, t.dtype) for name, t in stream.outline.items()
    }
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("case", CASES)
def test_the_stream_is_the_merged_checkpoint_and_the_model_is_untouched(tmp_path, case, dtype):
    model_type, options = CASES[case]
    model = adapted(make_model(model_type, 1).to(dtype), **options)
    twin = copy.deepcopy(model)
    first, second = streamed(model), streamed(model)
    assert same(model.state_dict(), twin.state_dict())
    assert same(first, saved(twin.merge_and_unload(), tmp_path))
    assert same(second, first)


def test_tied_embeddings_go_once_and_wrappers_are_removed(tmp_path):
    model = adapted(make_model("llama", 1, tie_word_embeddings=True), target_modules=["q_proj"])
    expected = saved(copy.deepcopy(model).merge_and_unload(), tmp_path)
    layers = model.get_base_model().model.layers
    layers[0] = checkpoint_wrapper(layers[0])
    assert "lm_head.weight" not in expected
    assert same(streamed(torch.compile(model, backend="eager")), expected)


def test_a_checkpoint_tensor_that_joins_two_layers(tmp_path):
    base = make_model("llama", 1)
    halves = ["mlp.gate_proj.weight", "mlp.up_proj.weight"]
    base._weight_conversions = [loading.WeightConverter("mlp.both", halves, [loading.Chunk(0)])]
    model = adapted(base, target_modules=["up_proj"])
    assert same(streamed(model), saved(model.merge_and_unload(), tmp_path))


def test_adapters_that_are_merged_already_or_disabled(tmp_path):
    model = adapted(make_model("llama", 1), target_modules=["q_proj"], modules_to_save=["lm_head"])
    with model.disable_adapter():
        assert same(streamed(model), saved(copy.deepcopy(model).unload(), tmp_path))
    before = streamed(model)
    model.merge_adapter()
    assert same(streamed(model), before)


def test_a_model_that_is_not_from_transformers():
    model = adapted(torch.nn.Sequential(torch.nn.Linear(5, 7)), target_modules=["0"])
    layer = model.get_base_model()[0]
    delta = layer.lora_B.default.weight @ layer.lora_A.default.weight * (7 / 3)
    assert same(streamed(model), {"0.weight": layer.weight + delta, "0.bias": layer.bias})


def test_refusals():
    with pytest.raises(librefit.UsageError, match="LlamaForCausalLM has no LoRA layers"):
        librefit.merged_lora(make_model("llama", 1))
    model = adapted(make_model("llama", 1), target_modules=["q_proj"])
    with pytest.raises(librefit.UsageError, match="has PEFT adapters; use"):
        librefit.from_transformers(model)
    layer = model.get_base_model().model.layers[0].self_attn.q_proj.base_layer
    layer.weight = torch.nn.Parameter(layer.weight.to(torch.int8), requires_grad=False)
    with pytest.raises(librefit.UsageError, match=r"q_proj\.base_layer\.weight' is quantized"):
        librefit.merged_lora(model)
