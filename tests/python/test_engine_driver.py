"""The trainer's one call: the order of its steps, and how a failure leaves a server."""

import contextlib
import time
from types import SimpleNamespace

import librefit
import librefit.sglang
import librefit.vllm
import pytest
import torch
import torch.distributed as dist
from helpers import holds, model, step
from librefit.engines._desk import Desk
from librefit.engines._orders import Order
from mock_engines import (
    MockHost,
    MockLlm,
    MockSglang,
    Model,
    http_server,
    llm_and_refitter,
    plain,
    refitter_for,
    same_state,
)

SHAPES = {"a": (64, 64), "b": (64, 64)}
SERVING_REFIT = ["pause", "update", "clear cache", "resume"]


def two_layers(rank=0):
    return Model(**{name: plain(name, shape) for name, shape in SHAPES.items()})


def fail(layer):
    raise RuntimeError("out of memory")


def tear(llm, refitter):
    llm.model.b.post_process = fail
    with pytest.raises(librefit.PeerError, match="out of memory") as caught:
        refitter.refit()
    llm.model.b.post_process = None
    return str(caught.value)


def test_the_cache_is_cleared_once_after_the_last_write_and_before_serving(rig, anywhere):
    llm, refitter = llm_and_refitter(rig, two_layers, model(SHAPES))
    assert [refitter.refit().version, refitter.refit(7).version] == [1, 7]
    assert (report := refitter.refit()).version == 8
    assert list(report.routes) == [anywhere]
    assert (llm.events, llm.version, llm.paused) == (SERVING_REFIT * 3, "8", False)


def test_a_cache_that_cannot_be_cleared_fails_the_refit(rig):
    llm, refitter = llm_and_refitter(rig, two_layers, model(SHAPES))
    llm.cache_clears = False
    with pytest.raises(librefit.PeerError, match="could not clear its caches"):
        refitter.refit()
    assert llm.paused
    llm.cache_clears = True
    refitter.refit()
    assert not llm.paused


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.usefixtures("anywhere")
def test_the_trainer_and_a_sleeping_engine_take_turns_with_memory(rig, level):
    weights = model(SHAPES)
    offloader = SimpleNamespace(offload=lambda kind: llm.events.append(f"offload {kind}"))
    llm, refitter = llm_and_refitter(rig, two_layers, weights, offloader=offloader)
    for version in (1, 2):
        llm.sleep(level)
        llm.events.clear()
        step(weights, version)
        refitter.refit()
        assert llm.events == [
            *("offload optimizer", "pause", "wake weights", "update"),
            *("offload params", "clear cache", "wake kv_cache", "resume"),
        ]
        assert llm.equals_cold_start(weights)


def test_a_real_offloader_takes_part_and_training_goes_on(rig):
    trained = torch.nn.ParameterDict(model(SHAPES))
    optimizer = torch.optim.AdamW(trained.parameters(), lr=0.1)
    offloader = librefit.Offloader(trained, optimizer)
    llm, refitter = llm_and_refitter(rig, two_layers, trained, offloader=offloader)
    for _ in range(3):
        sum(parameter.square().sum() for parameter in trained.values()).backward()
        optimizer.step()
        weights = {name: parameter.detach().clone() for name, parameter in trained.items()}
        llm.sleep(2)
        refitter.refit()
        assert llm.equals_cold_start(weights)
        offloader.restore()


def test_weights_that_do_not_wake_are_not_written(rig, monkeypatch):
    llm, refitter = llm_and_refitter(rig, two_layers, model(SHAPES))
    llm.sleep(1)
    monkeypatch.setattr(llm, "wake_up", lambda tags: False)
    with pytest.raises(librefit.RefitError, match="asleep"):
        refitter.refit()
    assert same_state(llm.model, two_layers())


@pytest.mark.parametrize("loss", ["discarded", "torn"])
def test_a_partial_update_cannot_repair_lost_weights(rig, loss):
    weights = model(SHAPES)
    llm, refitter = llm_and_refitter(rig, two_layers, weights)
    with refitter:
        llm.sleep(2) if loss == "discarded" else tear(llm, refitter)
    partial = refitter_for(rig, weights, llm, skip="b*")
    with partial, pytest.raises(librefit.MismatchError, match=r"full update .*'b\.weight'"):
        partial.refit()
    assert llm.paused
    refitter.refit()
    assert llm.equals_cold_start(weights)


@pytest.mark.usefixtures("anywhere")
def test_pauses_and_resumes_balance_on_a_refusal_and_an_empty_update(rig):
    llm, refitter = llm_and_refitter(rig, two_layers, model({"a": (64, 64)}))
    with refitter, pytest.raises(librefit.MismatchError) as caught:
        refitter.refit()
    assert "Paused" not in str(caught.value)
    assert (llm.events, llm.updating, llm.version) == (["pause", "update", "resume"], False, None)
    llm.events.clear()
    assert refitter_for(rig, model(SHAPES), llm, skip="*").refit().bytes == 0
    assert llm.events == SERVING_REFIT


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.usefixtures("anywhere")
def test_a_torn_server_stays_paused_until_a_refit_succeeds(rig, world_size):
    weights = model(SHAPES)
    llm, refitter = llm_and_refitter(rig, two_layers, weights, world_size, pause="abort")
    assert "Paused until a refit succeeds: the LLM" in tear(llm, refitter)
    missing = weights.pop("b")
    with pytest.raises(librefit.MismatchError, match="Paused until"):
        refitter.refit()
    assert "resume" not in llm.events
    weights["b"] = missing
    assert refitter.refit().version == 1
    assert llm.events[-4:] == SERVING_REFIT
    assert llm.modes == ["abort", "keep", "keep"]
    assert llm.equals_cold_start(weights)


def test_a_server_that_cannot_be_asked_to_pull_fails_the_push_at_once(rig, monkeypatch):
    llm, refitter = llm_and_refitter(rig, two_layers, model(SHAPES))
    monkeypatch.setattr(llm, "update_weights", fail)
    began = time.monotonic()
    with pytest.raises(RuntimeError, match="out of memory"):
        refitter.refit()
    assert time.monotonic() - began < 5
    assert llm.paused


@pytest.mark.usefixtures("anywhere")
def test_a_worker_stops_waiting_for_a_trainer_that_has_gone(rig):
    desk = rig.stack.enter_context(contextlib.closing(Desk(rig.endpoint, 0, None)))
    order = Order("update", "", "", "sender", rig.endpoint, "engine", 1, 600, [], [])
    with contextlib.closing(MockLlm(two_layers)) as llm:
        llm.sleep(0)
        llm.start_weight_update()
        [note] = desk.ask(
            order, lambda o: llm.update_weights({"update_info": {"librefit": vars(o)}})
        )
    assert "went away" in note.error
    assert note.whole


@pytest.mark.usefixtures("anywhere")
def test_several_servers_are_refitted_by_one_call_and_nothing_is_left_behind(rig):
    weights = model(SHAPES)
    llms = [rig.stack.enter_context(contextlib.closing(MockLlm(two_layers, n))) for n in (1, 2)]
    with refitter_for(rig, weights, llms) as refitter:
        assert refitter.refit().receivers == 3
    assert all(llm.equals_cold_start(weights) and not llm.paused for llm in llms)
    assert not list(rig.folder.iterdir())


def trainer_rank(endpoint, pipe, rank, store):
    """Rank 1 holds the engine. Rank 0's offloader fails the first time."""
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    failures = [fail] if rank == 0 else []
    offloader = SimpleNamespace(offload=lambda kind: failures and failures.pop()(kind))
    pieces = [
        librefit.Piece(name, whole.chunk(2)[rank], shape=whole.shape, offset=(32 * rank, 0))
        for name, whole in model(SHAPES).items()
    ]
    llm = MockLlm(two_layers) if rank == 1 else None
    with librefit.vllm.Refitter(pieces, llm, endpoint, offloader=offloader, timeout=20) as refitter:
        with pytest.raises((RuntimeError, librefit.PeerError)) as caught:
            refitter.refit()
        refitter.refit()
        report = refitter.refit()
    whole = llm is None or holds({"a": llm.model.a.weight, "b": llm.model.b.weight}, 1)
    pipe.send((str(caught.value), report.version, sorted(report.in_place), whole))


@pytest.mark.usefixtures("anywhere")
def test_every_trainer_rank_gets_the_failure_and_the_report(rig, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    pipes = [rig.process(trainer_rank, rank, rig.folder / "store")[1] for rank in range(2)]
    assert [pipe.recv() for pipe in pipes] == [
        ("out of memory", 2, ["a", "b"], True),
        ("trainer rank 0 failed: RuntimeError: out of memory", 2, ["a", "b"], True),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"servers": "localhost:8000"}, "not a server's URL"),
        ({"servers": object()}, "expected a URL or a vllm.LLM"),
        ({"servers": []}, "no rank was given a server"),
        ({"pause": "never"}, "pause is 'never'"),
        ({"timeout": 0}, "timeout is 0"),
    ],
)
def test_bad_arguments_are_named(rig, arguments, message):
    with pytest.raises(librefit.UsageError, match=message):
        refitter_for(rig, model(SHAPES), **{"servers": None} | arguments).refit()


@pytest.mark.parametrize(
    ("statuses", "message"),
    [
        ({"/get_world_size": 404}, "VLLM_SERVER_DEV_MODE=1"),
        ({"/init_weight_transfer_engine": 500}, "--weight-transfer-config"),
        ({}, "0 of the 1 ranks .* must run on this machine"),
    ],
)
def test_a_vllm_server_that_is_set_up_wrongly_gets_the_remedy(rig, statuses, message):
    with (
        http_server(lambda route, body: (statuses.get(route, 200), {"world_size": 1})) as url,
        pytest.raises(librefit.PeerError, match=message),
    ):
        refitter_for(rig, model(SHAPES), url).refit()


@pytest.fixture
def sglang(rig, anywhere):
    server = MockSglang(two_layers())
    server.weights = model(SHAPES)
    url = rig.stack.enter_context(http_server(server.answer))
    refitter = librefit.sglang.Refitter(server.weights, url, rig.endpoint, timeout=20)
    server.refit = rig.stack.enter_context(refitter).refit
    yield server
    if intake := librefit.sglang._loader._intakes.pop(server.model, None):
        intake.close()


def test_sglang_post_processes_once_in_its_own_session(sglang):
    def rotate(layer):
        layer.weight.data.copy_(layer.weight.roll(16, 0))

    for version in (1, 2, 3):
        fresh = two_layers()
        sglang.model.a.post_process = fresh.a.post_process = rotate
        step(sglang.weights, version)
        sglang.events.clear()
        report = sglang.refit()
        assert same_state(sglang.model, MockHost(fresh).start(sglang.weights).model)
    assert report.in_place == ["a", "b"]
    assert sglang.events == [
        *("pause_generation", "resume_memory_occupation weights", "begin_weight_update"),
        *("update_weights_from_tensor", "update_weights_from_tensor", "end_weight_update"),
        *("resume_memory_occupation", "flush_cache", "update_weight_version"),
        "continue_generation",
    ]


def test_a_failed_refit_leaves_sglangs_session_to_the_next(sglang):
    missing = sglang.weights.pop("b")
    with pytest.raises(librefit.MismatchError, match="Paused until"):
        sglang.refit()
    assert sglang.in_session
    sglang.weights["b"] = missing
    sglang.refit()
    assert sglang.events.count("end_weight_update") == 1
    assert sglang.events.count("continue_generation") == 1


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"custom_weight_loader": []}, "--custom-weight-loader librefit.sglang.load"),
        ({"version": "0.5.23"}, "1.0 or later"),
        ({"dp_size": 2}, "--dp-size"),
    ],
)
def test_an_sglang_server_that_a_refit_would_end_is_left_alone(sglang, info, message):
    sglang.info |= info
    with pytest.raises(librefit.UsageError, match=message):
        sglang.refit()
    assert sglang.events == []
