"""Cases for the server's features that keep state across a refit, or that meet one half way."""

import secrets
import socket
import subprocess
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import librefit
import torch
from llama_cpp_gguf import write_gguf
from llama_cpp_models import random_model
from llama_cpp_server import (
    ONE_SLOT,
    PATIENCE,
    Answer,
    RequestFailed,
    Server,
    completion,
    shim_settings,
    wait_until,
)
from llama_cpp_traffic import PROMPTS
from pytest import raises

PROMPT, OTHER_PROMPT = PROMPTS
ADDITION = [5, 6, 7]


class Versions:
    """Two versions of a small model. Servers start from the old, and are sent the new."""

    def __init__(self, folder: Path, family: str = "llama") -> None:
        self.endpoint = f"ipc://{folder}/refit"
        self.checkpoint = folder / "checkpoint"
        old, self.model = random_model(family, seed=1), random_model(family, seed=2)
        self.model.save_pretrained(self.checkpoint)
        self.old, self.new = (
            write_gguf(self.checkpoint, model.state_dict(), torch.float32, folder / name)
            for model, name in [(old, "old.gguf"), (self.model, "new.gguf")]
        )

    def serve(self, *arguments: object, **settings: str) -> Server:
        return Server(self.old, *arguments, settings=shim_settings(self.endpoint, **settings))

    def sender(self, **options: object) -> librefit.Sender:
        return librefit.Sender(self.model, self.endpoint, timeout=60, **options)

    def push(self) -> None:
        with self.sender() as sender:
            sender.push()

    def fresh(self, prompt: list[int], cached: int = 0) -> Answer:
        """A fresh server's answer with the new weights, when it has seen that much before."""
        with Server(self.new, *ONE_SLOT) as server:
            if cached:
                server.ask(prompt[:cached], 1)
            return server.ask(prompt)

    def check(self, server: Server, prompt: list[int], **options: object) -> Answer:
        answer = server.ask(prompt, **options)
        expected = self.fresh(prompt, answer.cached)
        assert answer == expected, (answer, expected)
        return answer


def prompt_cache_is_dropped_once(folder: Path) -> None:
    versions = Versions(folder)
    with versions.serve(*ONE_SLOT) as server:
        server.ask(PROMPT), server.ask(OTHER_PROMPT)  # one is now in RAM, the other in the slot
        versions.push()
        for prompt in OTHER_PROMPT, PROMPT:
            assert versions.check(server, prompt).cached == 0
        for prompt in OTHER_PROMPT, PROMPT:
            assert server.ask(prompt).cached == len(prompt) - 1


def conversation_goes_on(folder: Path) -> None:
    """The prompt extends all that is cached, so the server takes its cache on trust."""
    versions = Versions(folder)
    for evicted in False, True:
        with versions.serve(*ONE_SLOT) as server:
            history = PROMPT + server.ask(PROMPT).tokens
            if evicted:
                server.ask(OTHER_PROMPT)
            versions.push()
            assert versions.check(server, history + ADDITION).cached == len(history) - 1


def long_conversation_goes_on(folder: Path) -> None:
    """As above, after a context shift, and with a history of several batches."""
    versions = Versions(folder)
    small = ("--ctx-size", 256, "--batch-size", 64, "--context-shift")
    with versions.serve(*ONE_SLOT, *small) as server:
        prompt = list(range(1, 251))
        history = prompt + server.ask(prompt, 20, n_keep=10, n_discard=100).tokens
        del history[10:110]
        versions.push()
        answer = server.ask(history + ADDITION)
        assert answer.cached == len(history) - 1
        assert answer.is_near(versions.fresh(history + ADDITION))


def reused_chunks_are_recomputed(folder: Path) -> None:
    versions = Versions(folder)
    with versions.serve(*ONE_SLOT, "--cache-reuse", 4) as server:
        prompt = list(range(1, 41))
        server.ask(prompt, 1)
        history = prompt[:10] + prompt[15:] + ADDITION
        assert server.ask(history, 1).cached == 35
        versions.push()
        assert versions.check(server, history + ADDITION).cached == len(history)


def several_completions_of_one_prompt(folder: Path) -> None:
    versions = Versions(folder)
    with versions.serve() as server:
        request = completion(PROMPT, n_cmpl=3)
        server.call("/completion", request)
        versions.push()
        expected = versions.fresh(PROMPT)
        answers = [Answer.parse(reply) for reply in server.call("/completion", request)]
        assert [answer.is_near(expected) for answer in answers] == [True] * 3


def saved_slot_is_recomputed(folder: Path) -> None:
    versions = Versions(folder)
    with versions.serve(*ONE_SLOT, "--slot-save-path", folder) as server:
        history = PROMPT + server.ask(PROMPT).tokens
        server.call("/slots/0?action=save", {"filename": "slot"})
        versions.push()
        server.ask(OTHER_PROMPT)
        server.call("/slots/0?action=restore", {"filename": "slot"})
        assert versions.check(server, history + ADDITION, id_slot=0).cached == len(history) - 1


def running_request_ends_on_its_version(folder: Path) -> None:
    versions, length = Versions(folder), 3000
    with Server(versions.old, *ONE_SLOT) as fresh:
        expected = fresh.ask(PROMPT, length).tokens
    with versions.serve(*ONE_SLOT) as server, versions.sender() as sender:
        stream = server.stream(PROMPT, length)
        tokens = next(stream)["tokens"]
        with ThreadPoolExecutor() as pool:
            rest = pool.submit(list, stream)
            assert server.call("/slots")[0]["is_processing"]
            sender.push()
        assert tokens + [token for event in rest.result() for token in event["tokens"]] == expected
        versions.check(server, PROMPT)


def hold_an_update(
    pool: ThreadPoolExecutor, server: Server, versions: Versions
) -> tuple[Generator, Future, Future]:
    """Return an endless request, a push that waits for it, and a request held by the push."""
    endless = server.stream(OTHER_PROMPT, -1)
    next(endless)
    push = pool.submit(versions.push)
    while wait([request := pool.submit(server.ask, PROMPT)], timeout=1).done:
        assert not push.done()
    return endless, push, request


def new_requests_wait_for_the_update(folder: Path) -> None:
    """They must, even with free slots, or a busy server would never be done with old requests."""
    versions = Versions(folder)
    with ThreadPoolExecutor() as pool, versions.serve("--context-shift") as server:
        endless, push, held = hold_an_update(pool, server, versions)
        assert server.call("/health")["status"] == "ok"
        endless.close()
        push.result()
        assert held.result().is_near(versions.fresh(PROMPT))
        assert "REFIT_DRAIN" not in server.log()


def shutdown_ends_a_waiting_update(folder: Path) -> None:
    versions = Versions(folder)
    with ThreadPoolExecutor() as pool, versions.serve("--context-shift") as server:
        endless, push, held = hold_an_update(pool, server, versions)
        server.process.terminate()
        with raises(librefit.PeerError, match="shutting down"):
            push.result()
        with raises(RequestFailed, match=r"503.*shutting down"):
            held.result()
        endless.close()  # llama-server does not exit while a request is open
        server.process.wait(PATIENCE)


def endless_request_is_failed(folder: Path) -> None:
    versions = Versions(folder)
    with versions.serve(*ONE_SLOT, "--context-shift", REFIT_DRAIN="0.2") as server:
        stream = server.stream(PROMPT, -1)
        next(stream)
        with ThreadPoolExecutor() as pool:
            events = pool.submit(list, stream)
            versions.push()
        assert events.result()[-1]["error"]["code"] == 500
        assert "REFIT_DRAIN" in server.log()
        versions.check(server, PROMPT)


def sleep_keeps_the_new_weights(folder: Path) -> None:
    versions = Versions(folder)
    with versions.serve(*ONE_SLOT, "--sleep-idle-seconds", 1) as server:
        for push_first in True, False:
            wait_until(lambda: server.call("/props")["is_sleeping"], "sleep")
            if push_first:
                versions.push()
            versions.check(server, PROMPT)


def draft_model_is_left_alone(folder: Path) -> None:
    versions = Versions(folder)
    draft = ("--model-draft", versions.old, "--spec-type", "draft-simple", "--spec-draft-p-min", 0)
    with versions.serve(*ONE_SLOT, *draft) as server:
        request = completion(PROMPT, 16)
        before = server.call("/completion", request)["timings"]
        versions.push()
        after = server.call("/completion", request)
    assert after["tokens"][:4] == versions.fresh(PROMPT).tokens
    assert after["timings"]["draft_n_accepted"] < before["draft_n_accepted"]


def mismatch_leaves_the_old_weights(folder: Path) -> None:
    """The experts have the right number of bytes, in another shape."""
    versions = Versions(folder, "qwen3_moe")
    weights, name = versions.model.state_dict(), "model.layers.1.mlp.experts.down_proj"
    weights[name] = weights[name].transpose(1, 2)
    with versions.serve(*ONE_SLOT) as server:
        server.ask(PROMPT)
        before = server.ask(PROMPT)
        sender = librefit.Sender(weights, versions.endpoint)
        with sender, raises(librefit.MismatchError, match=name):
            sender.push()
        after = server.ask(PROMPT)
        assert after == before and after.cached > 0
        versions.push()
        versions.check(server, PROMPT)


def command_pushes_a_checkpoint(folder: Path) -> None:
    """A checkpoint leaves out a tied head, and names each expert."""
    for family in "qwen2", "qwen2_moe":
        versions = Versions(folder, family)
        with versions.serve(*ONE_SLOT, REFIT_EXPERTS="separate") as server:
            command = ["refit", "push", versions.checkpoint, versions.endpoint, "--receivers", "1"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            versions.check(server, PROMPT)


def replicas_come_and_go(folder: Path) -> None:
    versions = Versions(folder)
    with versions.sender(receivers=2) as sender, versions.serve(*ONE_SLOT) as staying:
        with versions.serve(*ONE_SLOT, REFIT_ENGINE="second") as leaving:
            assert sender.push().receivers == 2
            versions.check(leaving, PROMPT)
        assert sender.push().receivers == 1
        versions.check(staying, PROMPT)


def refit_over_tcp(folder: Path) -> None:
    versions, key = Versions(folder), secrets.token_hex(32)
    with socket.create_server(("127.0.0.1", 0)) as free:
        versions.endpoint = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    with versions.serve(*ONE_SLOT, REFIT_KEY=key, REFIT_SHARED_MEMORY="0") as server:
        with versions.sender(key=secrets.token_hex(32)):
            wait_until(lambda: "has another key" in server.log(), "the other key to be named")
        with versions.sender(key=key) as sender:
            assert list(sender.push().routes) == ["network"]
        versions.check(server, PROMPT)
        log = server.log()
    assert f"librefit: found a sender at {versions.endpoint}, on another host" in log, log
    assert key not in log


CASES = [
    prompt_cache_is_dropped_once,
    conversation_goes_on,
    long_conversation_goes_on,
    reused_chunks_are_recomputed,
    several_completions_of_one_prompt,
    saved_slot_is_recomputed,
    running_request_ends_on_its_version,
    new_requests_wait_for_the_update,
    shutdown_ends_a_waiting_update,
    endless_request_is_failed,
    sleep_keeps_the_new_weights,
    draft_model_is_left_alone,
    mismatch_leaves_the_old_weights,
    command_pushes_a_checkpoint,
    replicas_come_and_go,
    refit_over_tcp,
]
