"""What the adapters for RL frameworks share. `integration/run frameworks` has the frameworks."""

import contextlib

import librefit
import pytest
import torch
from librefit.engines._team import Team
from librefit.frameworks._colocation import Colocation
from librefit.vllm._api import LlmApi
from mock_engines import MockLlm, Model, plain
from tiny_models import make_model, saved


def offloaded():
    return librefit.memory_report()["cpu"].offloaded


@pytest.fixture
def colocated(rig, tmp_path, anywhere, monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    model = make_model("mixtral", 1)
    weights = saved(model, tmp_path)

    def build(_):
        layers = (plain(name, tensor.shape) for name, tensor in weights.items())
        return Model(**{f"layer{index}": layer for index, layer in enumerate(layers)})

    llm = rig.stack.enter_context(contextlib.closing(MockLlm(build)))
    colocation = rig.stack.enter_context(contextlib.closing(Colocation(model, None, timeout=20)))
    rig.stack.callback(colocation.move, away=False, model=True, optimizer=True)
    colocation.connect([LlmApi(llm)])
    llm.sleep(level=2)
    llm.wake_up(["weights"])
    llm.events.clear()
    return colocation, model, llm, weights


def test_an_offloaded_model_comes_back_only_for_the_refit(colocated, anywhere):
    colocation, _, llm, weights = colocated
    before = offloaded()
    colocation.move(away=True, model=True, optimizer=True)
    away = offloaded()
    assert set(colocation.refit(7).routes) == {"network" if anywhere == "network" else "direct"}
    assert offloaded() == away > before
    assert llm.equals_cold_start(weights)
    assert (llm.version, llm.events) == ("7", ["update"]), "waking is the framework's job"


def test_a_trainer_on_several_hosts_is_asked_for_a_key(rig, monkeypatch):
    monkeypatch.delenv("REFIT_KEY", raising=False)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    llm = rig.stack.enter_context(contextlib.closing(MockLlm(lambda _: Model())))
    colocation = Colocation(make_model("mixtral", 1), None)
    with monkeypatch.context() as patch:
        patch.setattr(Team, "together", lambda _, step: [step(), "another host"])
        colocation.connect([LlmApi(llm)])
    with contextlib.closing(colocation), pytest.raises(librefit.UsageError, match="refit keygen"):
        colocation.refit()


def test_a_refused_refit_can_be_tried_again(colocated):
    colocation, model, llm, weights = colocated
    model.register_buffer("extra", torch.ones(3))
    with pytest.raises(librefit.MismatchError, match="extra"):
        colocation.refit()
    assert llm.paused
    del model.extra
    colocation.refit()
    assert llm.equals_cold_start(weights)
