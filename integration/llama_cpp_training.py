"""Cases in which an FSDP2 trainer refits a server while requests keep arriving."""

import time
from pathlib import Path

import torch
from llama_cpp_models import PRETRAINED, checkpoint
from llama_cpp_server import ONE_SLOT, RequestFailed, Server, shim_settings
from llama_cpp_traffic import PROMPTS, Fresh, Traffic
from llama_cpp_trainer import Trainer, TrainerDied
from pytest import raises

SMALL_MODEL_RATE, PRETRAINED_RATE = 0.02, 1e-4


def check_converter(trainer: Trainer, path: Path) -> None:
    """The fresh servers are a sound reference only if they agree with transformers."""
    with Server(trainer.export(torch.float32, path)) as server:
        found = server.ask(PROMPTS[0], 1).logprobs[0]
    expected = trainer.next_logprobs(PROMPTS[0])
    for token, logprob in found.items():
        assert abs(logprob - expected[token]) < 0.05, (logprob, expected[token])


def refit_under_load(server: Server, trainer: Trainer, old: Fresh, new: Fresh) -> None:
    with Traffic(server) as traffic:
        before = traffic.sample()
        start = time.monotonic()
        trainer.push()
        end = time.monotonic()
        after = traffic.sample()
    old.check(exchange for exchange in traffic.exchanges if exchange.end < start)
    new.check(exchange for exchange in traffic.exchanges if exchange.start > end)
    new.check(exchange for exchange in traffic.exchanges if not old.gave(exchange))
    assert not any(map(old.gave, after)), "the step changed nothing"
    for exchanges in before, after:
        assert any(exchange.outcome.cached for exchange in exchanges), "the cache was not used"


def refit_twice(folder: Path, model: str, dtype: torch.dtype, one_slot: bool = True) -> None:
    endpoint, first = f"ipc://{folder}/refit", folder / "first.gguf"
    with Trainer(checkpoint(model, folder), endpoint) as trainer:
        check_converter(trainer, first)
        old = Fresh(trainer.export(dtype, first), exact=one_slot)
        written = first.read_bytes()
        arguments = ONE_SLOT if one_slot else ()
        with Server(first, *arguments, settings=shim_settings(endpoint)) as server:
            for step in 1, 2:
                if step == 2:  # so that both routes are checked
                    trainer.share()
                trainer.step(PRETRAINED_RATE if model == PRETRAINED else SMALL_MODEL_RATE)
                new = Fresh(trainer.export(dtype, folder / "next.gguf"), exact=one_slot)
                refit_under_load(server, trainer, old, new)
                old = new
    assert first.read_bytes() == written, "the server's file was changed"


def killed_trainer_is_replaced(folder: Path) -> None:
    endpoint, start, dtype = f"ipc://{folder}/refit", checkpoint("llama", folder), torch.bfloat16
    with Trainer(start, endpoint, bucket_bytes=1 << 14) as doomed:
        old = Fresh(doomed.export(dtype, folder / "first.gguf"))
        doomed.step(SMALL_MODEL_RATE)
        server = Server(folder / "first.gguf", *ONE_SLOT, settings=shim_settings(endpoint))
        with server, Traffic(server) as traffic:
            old.check(traffic.sample())
            doomed.die_in_next_push()
            with raises(TrainerDied):
                doomed.push()
            assert all(is_turned_away(exchange.outcome) for exchange in traffic.sample())
            with raises(RequestFailed, match=r"503.*torn"):
                server.call("/health")

            with Trainer(start, endpoint) as successor:
                successor.step(2 * SMALL_MODEL_RATE)
                new = Fresh(successor.export(dtype, folder / "next.gguf"))
                successor.push()
            new.check(traffic.sample())
            assert server.call("/health")["status"] == "ok"
    answered = [each for each in traffic.exchanges if not isinstance(each.outcome, RequestFailed)]
    new.check(exchange for exchange in answered if not old.gave(exchange))


def is_turned_away(outcome: object) -> bool:
    return isinstance(outcome, RequestFailed) and outcome.status in (500, 503)
