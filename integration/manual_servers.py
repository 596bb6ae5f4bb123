"""A page's server is started by its own command line, and refitted by its own Python.

Before and after, the server's log-probabilities must be those that transformers computes from the
weights that it should hold, and far from those of the other weights.
"""

import os
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import librefit
import llama_cpp_models as models
import llama_cpp_server
import sglang_refit
import torch
import vllm_refit
import vllm_sglang_trainer as trainer
from llama_cpp_gguf import write_gguf
from manual import Example
from transformers import PreTrainedModel
from vllm_sglang_servers import (
    COMMON_VARIABLES,
    NEW_TOKENS,
    PROMPT,
    Answer,
    Server,
    environment,
    free_port,
    serving,
)

JOB_FOLDER = "/tmp/job7"
ROUNDING = 0.15  # the servers compute in bf16
VLLM_ON_CPU = "--enforce-eager --max-model-len 256 --kv-cache-memory-bytes 64M"
SGLANG_ON_CPU = "--device cpu --attention-backend torch_native --max-total-tokens 2048"

Ask = Callable[[Server], Answer]


def start(
    command: Example, flags: str, variables: dict[str, str], folder: Path, is_up: str
) -> AbstractContextManager[Server]:
    # Of the arguments that `serving` adds, the host and the port are taken, but not the key.
    script = f'{command.text.rstrip()} {flags} "${{@:1:4}}"'
    return serving(["bash", "-ec", script, "bash"], variables, folder / "log", is_up, "--unused")


def beside(python: Path) -> dict[str, str]:
    return {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}


def refit(model: PreTrainedModel, code: Example, variables: dict[str, str]) -> None:
    os.environ.update(variables)
    code.run(librefit=librefit, model=model)


def train_and_refit(model: PreTrainedModel, code: Example, saved: Path, variables: dict) -> None:
    trainer.step(model)
    trainer.save(model, saved)
    refit(model, code, variables)


@torch.no_grad()
def distance(answer: Answer, weights: Path) -> float:
    logits = models.load(weights)(torch.tensor([PROMPT + answer.tokens])).logits
    steps = logits[0, len(PROMPT) - 1 : -1].log_softmax(1)
    expected = steps[range(len(answer.tokens)), answer.tokens]
    return (expected - torch.tensor(answer.logprobs)).abs().mean().item()


def check_answer(when: str, answer: Answer, held: Path, other: Path) -> None:
    near, far = distance(answer, held), distance(answer, other)
    print(
        f"  {when}: off by {near:.3f} from the weights that it should hold, {far:.3f} from others"
    )
    assert near < ROUNDING
    assert far > 3 * ROUNDING


def check_refit(server: Server, ask: Ask, code: Example, folder: Path, **variables: str) -> None:
    old, new = models.checkpoint(models.PRETRAINED, folder), folder / "new"
    before = ask(server)
    code = code.replacing(JOB_FOLDER, folder / "job")
    trainer.succeed(train_and_refit, old, code, new, variables)
    check_answer("at first", before, old, new)
    check_answer("refitted", ask(server), new, old)


def check_vllm(folder: Path, command: Example, code: Example, across_hosts: Example) -> None:
    python = environment("vllm", vllm_refit.PINS, vllm_refit.install)
    ask, key = vllm_refit.Vllm(python).ask, {"REFIT_KEY": secrets.token_hex(32)}
    variables = vllm_refit.VARIABLES | beside(python) | key
    del variables["VLLM_SERVER_DEV_MODE"]  # the page must set it
    with start(command, VLLM_ON_CPU, variables, folder, "Application startup complete") as server:
        check_refit(server, ask, code.replacing("http://127.0.0.1:8000", server.url), folder)
        code = across_hosts.replacing("http://engine-0:8000", server.url)
        code = code.replacing("trainer-0:29600", f"127.0.0.1:{free_port()}")
        old = models.checkpoint(models.PRETRAINED, folder)
        trainer.succeed(refit, old, replace(code, text=f"{code.text}refitter.refit()"), key)
        check_answer("by a tcp:// endpoint", ask(server), old, folder / "new")


def check_sglang(folder: Path, commands: Example, code: Example) -> None:
    python = environment("sglang", sglang_refit.PINS, sglang_refit.install)
    export, command = commands.split("sglang serve")
    key = {"ADMIN_KEY": export.shell(then="printenv ADMIN_KEY").strip()}
    variables = sglang_refit.VARIABLES | beside(python) | key
    with start(command, SGLANG_ON_CPU, variables, folder, "ready to roll") as server:
        code = code.replacing("http://127.0.0.1:30000", server.url)
        check_refit(server, sglang_refit.Sglang(python).ask, code, folder, **key)


def ask_llama_cpp(server: Server) -> Answer:
    reply = server.call("/completion", llama_cpp_server.completion(PROMPT, NEW_TOKENS))
    logprobs = [step["logprob"] for step in reply["completion_probabilities"]]
    return Answer(reply["tokens"], logprobs, reply["timings"]["cache_n"])


def check_llama_cpp(folder: Path, commands: Example, code: Example, push: Example) -> None:
    old = models.checkpoint(models.PRETRAINED, folder)
    file = write_gguf(old, models.load(old).state_dict(), torch.bfloat16, folder / "model.gguf")
    commands = commands.replacing(f"build/{llama_cpp_server.PREFIX.name}", folder / "llama.cpp")
    commands = commands.replacing("model.gguf", file).replacing(JOB_FOLDER, folder / "job")
    with start(commands, "", COMMON_VARIABLES, folder, "server is listening") as server:
        check_refit(server, ask_llama_cpp, code, folder)
        push.replacing("./checkpoint", old).replacing(JOB_FOLDER, folder / "job").shell()
        check_answer("after refit push", ask_llama_cpp(server), old, folder / "new")
