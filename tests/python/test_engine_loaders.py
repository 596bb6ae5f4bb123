"""Tracing an engine's loader, and choosing between writing in place and delivery."""

import contextlib
import itertools
import random

import librefit
import pytest
import torch
from helpers import exact, model, step, untouched, values
from librefit.engines import _plan
from librefit.engines._views import View, count_covered
from mock_engines import Layer, Model, copy_into, llm_and_refitter, plain, refitter_for, tensors_of

FP8 = torch.float8_e4m3fn


def refit_thrice(rig, build, weights, world_size=1, **options):
    """Check each update against a cold start, and return the engine and the last report."""
    llm, refitter = llm_and_refitter(rig, build, weights, world_size, **options)
    addresses = {name: tensor.data_ptr() for name, tensor in tensors_of(llm.model).items()}
    for version in (1, 2, 3):
        step(weights, version)
        report = refitter.refit()
        assert llm.equals_cold_start(weights)
        assert {name: tensors_of(llm.model)[name].data_ptr() for name in addresses} == addresses
    return llm, report


def refusal(rig, build, weights, **options):
    llm, refitter = llm_and_refitter(rig, build, weights, **options)
    with refitter, contextlib.closing(llm), pytest.raises(librefit.MismatchError) as caught:
        refitter.refit()
    assert untouched(*llm.model.parameters())
    return str(caught.value)


def one_layer(shape, loader, post_process=None):
    return lambda rank: Model(layer=Layer({"weight": shape}, {"w": loader}, post_process))


SHARDED = {
    "embed": (70, 16),
    "q": (32, 16),
    "k": (8, 16),
    "v": (8, 16),
    "o": (16, 32),
    "conv": (16, 24),
    "experts": (4, 12, 16),
}


def sharded(rank):
    """One of two ranks: a padded and tied vocabulary, fused QKV with one KV head, and experts."""

    def vocabulary(layer, tensor):
        rows = tensor[48 * rank : 48 * (rank + 1)]
        layer.weight[: len(rows)].data.copy_(rows)
        layer.weight[len(rows) :].data.fill_(0)

    def rows(start, part=lambda tensor: tensor):
        return lambda layer, t: layer.weight.data.narrow(0, start, len(part(t))).copy_(part(t))

    def experts(layer, tensor):
        for half, stack in enumerate(tensor.chunk(2, dim=1)):
            for expert, matrix in enumerate(stack.unbind()):
                layer.weight[expert].chunk(2)[half].copy_(matrix.chunk(2)[rank])

    qkv = {"q": rows(0, lambda tensor: tensor.chunk(2)[rank]), "k": rows(16), "v": rows(24)}
    built = Model(
        embed=Layer({"weight": (48, 16)}, {"embed": vocabulary}),
        qkv=Layer({"weight": (32, 16)}, qkv),
        o=Layer({"weight": (16, 16)}, {"o": rows(0, lambda t: t.chunk(2, dim=1)[rank])}),
        conv=Layer({"weight": (12, 16)}, {"conv": rows(0, lambda t: t.t().chunk(2)[rank])}),
        experts=Layer({"weight": (4, 6, 16)}, {"experts": experts}),
        head=Layer({}, {}),
    )
    built.head.weight = built.embed.weight
    built.ignored = ["head"]
    return built


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_plain_copies_go_in_place_after_the_first_refit(rig, dtype):
    weights = model(SHARDED, dtype=dtype)
    llm, report = refit_thrice(rig, sharded, weights, world_size=2)
    assert (sorted(report.in_place), report.delivered) == (sorted(SHARDED), {})
    held = sum(parameter.nbytes for host in llm.hosts for parameter in host.model.parameters())
    assert report.bytes == held - (96 - 70) * 16 * 2


def test_the_first_refit_delivers_everything_and_says_why(rig):
    _, refitter = llm_and_refitter(rig, sharded, model(SHARDED), 2)
    report = refitter.refit()
    assert report.in_place == []
    assert all("first refit" in report.delivered[name] for name in SHARDED)


def test_the_loader_is_traced_once_even_for_a_new_trainer(rig, monkeypatch):
    traces, trace = [], _plan.trace_loader
    monkeypatch.setattr(_plan, "trace_loader", lambda *a: traces.append(a) or trace(*a))
    weights = model({"w": (8, 8)})
    llm, refitter = llm_and_refitter(rig, one_layer((8, 8), copy_into("weight")), weights)
    refitter.refit()
    refitter.refit()
    refitter.close()
    assert refitter_for(rig, weights, llm).refit().in_place == ["w"]
    assert len(traces) == 1


def test_a_head_that_the_loader_ignores_must_be_tied_in_the_trainer(rig):
    weights = model(SHARDED)
    weights["head"] = weights["embed"].clone()
    llm, refitter = llm_and_refitter(rig, sharded, weights, 2)
    with pytest.raises(librefit.MismatchError, match="head"):
        refitter.refit()
    weights["head"] = weights["embed"]
    for _ in range(2):
        refitter.refit()
        assert llm.equals_cold_start(weights)
        assert llm.model.head.weight is llm.model.embed.weight


def through_a_temporary(layer, tensor):
    temporary = torch.zeros(8, 8, dtype=tensor.dtype, device="cpu")
    temporary[:] = tensor
    layer.weight.data.copy_(temporary)


def read_back(layer, tensor):
    layer.weight.data.copy_(tensor)
    layer.weight.data.copy_(-layer.weight.float().exp())


def by_value(layer, tensor):
    layer.weight.data.copy_(tensor)
    layer.weight.data[0, 0].fill_(tensor[7, 7].item())


def zeroed_first(layer, tensor):
    layer.weight.data.zero_()
    layer.weight.data[:4].copy_(tensor[:4])
    layer.weight.data[4:].copy_(tensor[4:])


def rebinding(layer, tensor):
    layer.weight.data = tensor.flip(0)


AWKWARD = {
    "computes": lambda layer, tensor: layer.weight.data.copy_(tensor + 1),
    "reorders": lambda layer, t: layer.weight.view(2, 4, 8).copy_(t.view(4, 2, 8).transpose(0, 1)),
    "computes with it (copy_": through_a_temporary,
    "computes with it (_to_copy": read_back,
    "computes with it (_local_scalar": by_value,
    "twice": zeroed_first,
    "computes with it (flip": rebinding,
}


@pytest.mark.parametrize("why", AWKWARD)
def test_a_loader_that_does_more_than_copy_gets_deliveries(rig, why):
    _, report = refit_thrice(rig, one_layer((8, 8), AWKWARD[why]), model({"w": (8, 8)}))
    assert why in report.delivered["w"]


def test_the_choice_is_made_for_each_module(rig):
    def build(rank):
        loaders = {"w": copy_into("weight"), "b": lambda layer, t: layer.bias.data.copy_(t * 2)}
        return Model(a=Layer({"weight": (8, 8), "bias": (8,)}, loaders), b=plain("n", (8,)))

    _, report = refit_thrice(rig, build, model({"w": (8, 8), "n": (8,), "b": (8,)}))
    assert (report.in_place, set(report.delivered)) == (["n"], {"w", "b"})


def test_names_that_the_loader_needs_together_reach_it_in_one_call(rig, monkeypatch):
    monkeypatch.setattr(_plan, "_LEAST_BATCH_BYTES", 1)

    class Joining(Model):
        def load_weights(self, weights):
            found = dict(weights)
            if "a" in found or "b" in found:
                self.joined.weight.data.copy_(torch.cat([found.pop("a"), found.pop("b")]))
            super().load_weights(found.items())

    def build(rank):
        return Joining(joined=Layer({"weight": (8, 4)}, {}), other=plain("other", (8, 4)))

    _, report = refit_thrice(rig, build, model({"a": (4, 4), "other": (8, 4), "b": (4, 4)}))
    assert set(report.delivered) == {"a", "b"}


def test_what_the_loader_redoes_at_the_end_of_every_call_is_done_once(rig, monkeypatch):
    monkeypatch.setattr(_plan, "_LEAST_BATCH_BYTES", 1)

    class Adjusting(Model):
        def load_weights(self, weights):
            super().load_weights(weights)
            self.first.weight.data.add_(1)
            self.first.doubled = self.first.weight * 2

    def build(rank):
        return Adjusting(first=plain("a", (8,)), second=plain("b", (8,)), third=plain("c", (8,)))

    _, report = refit_thrice(rig, build, model(dict.fromkeys("abc", (8,))))
    assert list(report.delivered) == ["a"]


def test_a_loader_may_read_an_expert_map_and_fill_a_buffer(rig):
    def experts(layer, tensor):
        for expert, matrix in enumerate(tensor):
            if (local := layer.places[expert].item()) >= 0:
                layer.weight[local].copy_(matrix)

    def build(rank):
        layer = Layer({"weight": (2, 4, 4)}, {"experts": experts, "bias": copy_into("bias")})
        layer.register_buffer("places", torch.tensor([[1, -1, 0, -1], [-1, 0, -1, 1]][rank]))
        layer.register_buffer("bias", torch.zeros(6)[2:])
        return Model(layer=layer)

    _, report = refit_thrice(rig, build, model({"experts": (4, 4, 4), "bias": (4,)}), world_size=2)
    assert report.delivered == {}


def test_unknown_and_unfilled_names_are_listed_before_any_write(rig):
    def build(rank):
        layers = {f"expert{index}": plain(f"experts.{index}", (32, 32)) for index in range(2)}
        return Model(norm=plain("norm", (8,)), **layers)

    weights = model({"norm": (8,), "experts.gate_up": (2, 32, 32), "stray": (1,)})
    message = refusal(rig, build, weights)
    for name in ("experts.gate_up", "stray", "expert0.weight", "expert1.weight"):
        assert f"'{name}'" in message


def test_a_missing_part_of_a_fused_weight_is_refused(rig):
    weights = model({name: shape for name, shape in SHARDED.items() if name != "k"})
    message = refusal(rig, sharded, weights, world_size=2)
    assert "only 384 of the 512 elements of the engine's 'qkv.weight'" in message


def test_padding_that_the_loader_leaves_alone_is_declared_and_zeroed(rig):
    build = one_layer((8, 8), lambda layer, tensor: layer.weight[:6, :5].copy_(tensor))
    weights = model({"w": (6, 5)})
    llm, refitter = llm_and_refitter(rig, build, weights)
    with refitter, pytest.raises(librefit.MismatchError, match="padded="):
        refitter.refit()
    assert "padding" in refitter_for(rig, weights, llm, padded="layer.*").refit().delivered["w"]
    assert exact(llm.model.layer.weight, torch.nn.functional.pad(weights["w"], (0, 3, 0, 2)))


def test_moved_parameters_are_cut_again(rig):
    weights = model({"w": (8, 8)})
    llm, refitter = llm_and_refitter(rig, one_layer((8, 8), copy_into("weight")), weights)
    for version in (1, 2, 3):
        former = llm.model.layer.weight.data
        llm.model.layer.weight.data = former.clone()
        step(weights, version)
        report = refitter.refit()
        assert llm.equals_cold_start(weights)
    assert report.in_place == ["w"]


def quantized(rank):
    def transpose_and_repack(layer):
        layer.weight = torch.nn.Parameter(layer.weight.t().contiguous(), requires_grad=False)
        layer.packed_scale = layer.scale.t().reshape(-1).clone()
        del layer.scale

    shapes = {"weight": (256, 384), "scale": (2, 3)}
    loaders = {name: copy_into(name) for name in shapes}
    dtypes = {"weight": FP8, "scale": torch.float32}
    return Model(layer=Layer(shapes, loaders, transpose_and_repack, dtypes))


def quantized_weights():
    return model({"weight": (256, 384)}, dtype=FP8) | model({"scale": (2, 3)}, dtype=torch.float32)


def test_post_processing_always_starts_from_the_checkpoints_layout(rig):
    _, report = refit_thrice(rig, quantized, quantized_weights())
    assert "another layout" in report.delivered["weight"]


@pytest.mark.parametrize("named", ["scale", "weight"])
def test_fp8_without_its_scale_or_from_bf16_is_refused(rig, named):
    weights = quantized_weights()
    if named == "scale":
        del weights["scale"]
    else:
        weights["weight"] = weights["weight"].bfloat16()
    _, refitter = llm_and_refitter(rig, quantized, weights)
    with pytest.raises(librefit.MismatchError, match=named):
        refitter.refit()


def rotate(layer):
    layer.weight.data.copy_(layer.weight.roll(16, 0))


def test_a_shuffle_runs_once_on_each_written_module_and_never_on_a_skipped_one(rig, monkeypatch):
    monkeypatch.setattr(_plan, "_LEAST_BATCH_BYTES", 1)
    names = ["a", "b", "c", "d", "frozen"]

    def build(rank):
        return Model(**{name: plain(name, (64, 64), rotate) for name in names})

    weights = model(dict.fromkeys(names, (64, 64)))
    llm, refitter = llm_and_refitter(rig, build, weights)
    with refitter:
        refitter.refit()
    refitter = refitter_for(rig, weights, llm, skip="frozen*", bucket_bytes=1 << 16)
    for version in (2, 3):
        step({name: weights[name] for name in names[:-1]}, version)
        llm.hosts[0].processed.clear()
        report = refitter.refit()
        assert llm.hosts[0].processed == list(llm.model.children())[:-1]
        assert llm.equals_cold_start(weights)
    assert all("other bytes" in report.delivered[name] for name in names[:-1])


def test_first_weights_that_hide_a_shuffle_do_no_harm(rig):
    weights = {"w": torch.zeros(64, 64, dtype=torch.bfloat16)}
    llm, refitter = llm_and_refitter(rig, one_layer((64, 64), copy_into("weight"), rotate), weights)
    refitter.refit()
    step(weights, 2)
    refitter.refit()
    assert llm.equals_cold_start(weights)


def test_a_kernel_layout_of_the_same_size_is_refused_unless_the_engine_makes_it(rig):
    weights = model({"w": (4, 64, 32)})
    assert "rejects 'w'" in refusal(rig, one_layer((4, 2, 64, 16), copy_into("weight")), weights)

    def block(layer):
        layer.weight.data = layer.weight.view(4, 64, 2, 16).transpose(1, 2).contiguous()

    llm, _ = refit_thrice(rig, one_layer((4, 64, 32), copy_into("weight"), block), weights)
    assert llm.model.layer.weight.shape == (4, 2, 64, 16)


def test_a_derived_tensor_is_refreshed_at_its_old_address(rig):
    def derive(layer):
        layer.transposed = layer.weight.t().contiguous()

    build = one_layer((64, 64), copy_into("weight"), derive)
    llm, report = refit_thrice(rig, build, model({"w": (64, 64)}))
    assert report.in_place == ["w"]
    assert exact(llm.model.layer.transposed, values("w", (64, 64), 3).t())


def test_a_rebinding_that_cannot_keep_the_address_is_reported(rig):
    sizes = itertools.count(1)

    def derive(layer):
        layer.derived = layer.weight[: next(sizes)].clone()

    build = one_layer((8, 8), copy_into("weight"), derive)
    llm, refitter = llm_and_refitter(rig, build, model({"w": (8, 8)}))
    with pytest.raises(librefit.PeerError, match=r"rebound 'derived' .* \[1, 8\] to .* \[2, 8\]"):
        refitter.refit()
    assert llm.paused


@pytest.mark.parametrize("seed", range(4))
def test_a_stream_may_come_in_any_order(rig, monkeypatch, seed):
    """The last layer is post-processed into other bytes, so it stays delivered."""
    monkeypatch.setattr(_plan, "_LEAST_BATCH_BYTES", 1)

    def build(rank):
        built = sharded(rank)
        built.last = Layer(
            {"weight": (8, 8)}, {"w": copy_into("weight")}, lambda m: m.weight.neg_()
        )
        return built

    llm, refitter = llm_and_refitter(rig, build, None, 2, bucket_bytes=256)
    outline, pick = model(SHARDED | {"w": (8, 8)}), random.Random(seed)
    for version in (1, 2, 3):
        weights = model(SHARDED | {"w": (8, 8)}, version)
        stream = iter(pick.sample(list(weights.items()), len(weights)))
        report = refitter.refit(tensors=librefit.Stream(stream, outline))
        assert llm.equals_cold_start(weights)
    assert (sorted(report.in_place), list(report.delivered)) == (sorted(SHARDED), ["w"])


def test_a_stream_needs_an_outline(rig):
    _, refitter = llm_and_refitter(rig, one_layer((8, 8), copy_into("weight")), None)
    with pytest.raises(librefit.UsageError, match="outline"):
        refitter.refit(tensors=iter(model({"w": (8, 8)}).items()))


@pytest.mark.parametrize("seed", range(20))
def test_coverage_agrees_with_marking_every_element(seed):
    generator = torch.Generator().manual_seed(seed)
    marks = torch.zeros(5, 1, 6, 7, dtype=torch.bool)
    views = []
    for _ in range(4):
        starts = torch.randint(4, (3,), generator=generator).tolist()
        view = marks[starts[0] : starts[0] + 2, :, starts[1] :, starts[2] :: 1 + seed % 2]
        views.append(View.of(view.transpose(0, 3), marks))
        view.fill_(True)
    assert count_covered(views, View.of(marks)) == marks.sum()
