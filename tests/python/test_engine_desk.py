"""How a server's ranks answer the trainer: keys, addresses, and what is left behind."""

import contextlib
import gc
import logging
import socket
import stat

import librefit
import librefit.vllm
import pytest
from helpers import KEY, eventually, model, open_descriptors
from librefit.engines._call import Call
from librefit.engines._desk import Desk
from librefit.engines._orders import Note, Order
from librefit.engines._sockets import dial
from mock_engines import MockLlm, Model, http_server, llm_and_refitter, plain, refitter_for

SHAPES = {"a": (64, 64)}


def one_layer(rank=0):
    return Model(a=plain("a", SHAPES["a"]))


@pytest.fixture
def ask(rig):
    """Give an order to `send` from a new desk, and return the notes."""

    def ask(send):
        order = Order("update", "", "", "sender", rig.endpoint, "engine", 1, 20, [], [])
        with contextlib.closing(Desk(rig.endpoint, 0, None)) as desk:
            return desk.ask(order, lambda order: send(desk, order))

    return ask


def answer(order, note):
    with contextlib.closing(Call(order)) as call:
        call.answer(note)


@pytest.mark.usefixtures("network")
def test_the_key_is_in_no_order_and_no_log(rig, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "librefit")
    llm, refitter = llm_and_refitter(rig, one_layer, model(SHAPES), key=f"{KEY.upper()}\n")
    orders, carry_out = [], llm._on_every_rank
    monkeypatch.setattr(llm, "_on_every_rank", lambda info: orders.append(info) or carry_out(info))
    refitter.refit()
    assert len(orders) == 2
    assert KEY not in f"{orders}{caplog.text}".lower()


@pytest.mark.usefixtures("network")
@pytest.mark.parametrize("servers_key", ["", "f" * 64])
def test_a_server_without_the_key_is_named_and_goes_on_serving(rig, monkeypatch, servers_key):
    monkeypatch.setenv("REFIT_KEY", servers_key)
    llm, refitter = llm_and_refitter(rig, one_layer, model(SHAPES), 2, key=KEY)
    with pytest.raises(librefit.PeerError, match=r"2 of the 2 ranks .* lack the key; .*REFIT_KEY"):
        refitter.refit()
    assert llm.events == []


def test_on_one_machine_keys_need_not_agree(rig, monkeypatch):
    monkeypatch.setenv("REFIT_KEY", "f" * 64)
    assert llm_and_refitter(rig, one_layer, model(SHAPES), key=KEY)[1].refit().version == 1


@pytest.mark.usefixtures("network")
def test_a_server_that_does_not_call_is_told_what_to_reach(rig):
    with (
        http_server(lambda route, body: (200, {"world_size": 1})) as url,
        pytest.raises(librefit.PeerError, match=r"0 of the 1 ranks .* reach tcp://127\.0\.0\.1:"),
    ):
        refitter_for(rig, model(SHAPES), url).refit()


@pytest.mark.usefixtures("network")
@pytest.mark.parametrize("host", ["localhost", "*", "127.0.0.2", "[::1]"])
def test_the_desk_is_found_however_the_host_is_named(rig, ask, host):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        if host == "[::1]":
            pytest.skip("this machine has no IPv6")
    rig.endpoint = rig.endpoint.replace("127.0.0.1", host)
    assert ask(lambda _, order: answer(order, Note(3))) == [Note(3)]


@pytest.mark.usefixtures("anywhere")
def test_a_note_may_be_longer_than_a_socket_holds(ask):
    note = Note(0, ways={f"model.layers.{index}.weight": "" for index in range(300_000)})
    assert ask(lambda _, order: answer(order, note)) == [note]


@pytest.mark.usefixtures("anywhere")
def test_callers_without_the_ticket_are_not_counted(ask):
    def send(desk, order):
        with dial(desk.address, 20), dial(desk.address, 20) as other:
            other.sendall(b"0" * len(order.ticket))
            assert other.recv(1) == b""
            answer(order, Note(0))

    assert ask(send) == [Note(0)]


@pytest.mark.usefixtures("anywhere")
def test_a_rank_learns_that_the_push_is_off_and_can_still_answer(ask):
    def send(desk, order):
        with desk.attending():
            call = Call(order)
            assert call.is_attended()
        with contextlib.closing(call):
            eventually(lambda: not call.is_attended())
            call.answer(Note(0))

    assert ask(send) == [Note(0)]


@pytest.mark.usefixtures("anywhere")
def test_an_order_from_a_trainer_that_has_gone_raises_nothing_in_the_engine(ask, caplog):
    orders = []
    assert ask(lambda _, order: orders.append(order)) == []
    with contextlib.closing(MockLlm(one_layer)) as llm:
        llm.init_weight_transfer_engine({"init_info": {"librefit": vars(orders[0])}})
    assert "cannot answer the trainer" in caplog.text


def test_the_socket_is_its_owners_and_replaces_only_a_socket(rig):
    path = rig.folder / "refit+0n"
    path.write_text("precious")
    _, refitter = llm_and_refitter(rig, one_layer, model(SHAPES))
    with pytest.raises(librefit.UsageError, match="in use"):
        refitter.refit()
    assert path.read_text() == "precious"
    path.unlink()
    socket.create_server(str(path), family=socket.AF_UNIX).close()
    refitter.refit()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.usefixtures("anywhere")
def test_a_refitter_that_is_dropped_leaves_nothing_behind(rig):
    gc.collect()
    before = open_descriptors()
    with contextlib.closing(MockLlm(one_layer)) as llm:
        librefit.vllm.Refitter(model(SHAPES), llm, rig.endpoint).refit()
    gc.collect()
    eventually(lambda: open_descriptors() <= before)
    assert not list(rig.folder.iterdir())
