"""The manual's examples, taken from its pages and run. Every block must be accounted for."""

import copy
import json
import os
import re
import select
import subprocess
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import librefit
import manual
import manual_claims as claims
import manual_commands
import pytest
import test_megatron as megatron
import torch
import transformers
from helpers import (
    blank,
    eventually,
    exact,
    holds,
    model,
    poisoned,
    step,
    tcp_endpoint,
    together,
    untouched,
    update,
    values,
)
from librefit import _native, _storage
from manual import PAGES, ROOT
from test_activations import LateStash
from test_command import REFIT
from tiny_models import blank_like, make_model, same, saved
from torch.distributed.fsdp import fully_shard

SHAPES = {"a": (33, 7), "b": (5,)}
ENDPOINT = "ipc:///tmp/job7/refit"
RUN_HERE = []


def example(page, *markers):
    """Claim examples for a test, which gets them from the fixture `examples`."""
    RUN_HERE.extend((page, marker) for marker in markers)
    return pytest.mark.parametrize("examples", [(page, markers)], ids=[page], indirect=True)


@pytest.fixture
def examples(request):
    page, markers = request.param
    return [manual.find(page, marker) for marker in markers]


@pytest.fixture
def run(rig):
    """Run Python with `librefit` and `endpoint` at hand. Its peers are closed after the test."""

    def run(code, **given):
        names = code.run(librefit=librefit, endpoint=rig.endpoint, **given)
        for name in {"sender", "receiver"} & names.keys() - given.keys():
            rig.stack.enter_context(names[name])
        return SimpleNamespace(**names)

    return run


@pytest.fixture(autouse=True)
def command_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(REFIT).absolute().parent), prepend=os.pathsep)


def succeed(*calls):
    results = together(*calls)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


def while_pulling(receiver, call):
    return succeed(call, lambda: receiver.pull(wait=30))[0]


def in_bf16(tensors):
    return {name: tensor.bfloat16() for name, tensor in tensors.items()}


@example("README.md", "# In the engine")
def test_first_refit(rig, run, examples):
    code = examples[0].replacing("/tmp/job7", rig.folder / "job7")
    trainer_side, engine_side = code.split("# In the engine")
    trainer, engine = make_model("llama", 1), make_model("llama", 2).bfloat16()
    succeed(lambda: run(trainer_side, model=trainer), lambda: run(engine_side, model=engine))
    assert same(engine.state_dict(), in_bf16(trainer.state_dict()))


def push_checkpoint(rig, command, name):
    """Return the version that the receiver is left at."""
    weights = saved(make_model("llama", 1), rig.folder / name)
    receiver = rig.receiver(engine := blank_like(weights))
    command = command.replacing(ENDPOINT, rig.endpoint)
    while_pulling(receiver, lambda: command.shell(cwd=rig.folder))
    assert same(engine, weights)
    return receiver.version


@example("README.md", "`refit push ")
def test_pushing_a_checkpoint(rig, examples):
    assert push_checkpoint(rig, examples[0], "checkpoint") == 1


@example("docs/usage.md", "refit push")
def test_pushing_a_checkpoint_as_a_version(rig, examples):
    assert push_checkpoint(rig, examples[0], "checkpoint-1200") == 1200


@example("docs/usage.md", "`refit --help`")
def test_the_help_has_every_command_that_is_mentioned(examples):
    usage = examples[0].shell()
    known = {
        name for names in re.findall(r"usage: refit ([a-z|]+)", usage) for name in names.split("|")
    }
    code = "\n".join(e.text for page in PAGES for e in manual.blocks(page) + manual.spans(page))
    mentioned = set(re.findall(r"(?:^|\$\()refit ([a-z]+)", code, re.MULTILINE))
    assert mentioned == known


@example("docs/usage.md", "`refit doctor [")
def test_the_doctor(rig, examples):
    findings = examples[0].replacing("[ENDPOINT]", rig.endpoint).shell()
    assert re.search(r"ok +host: direct", findings)
    assert re.search(f"ok +endpoint +{rig.folder}", findings)


@example("docs/usage.md", "qkv[")
def test_a_piece_of_a_fused_tensor(rig, examples):
    qkv = poisoned((576, 896))
    piece = eval(examples[0].compiled("eval"), {"librefit": librefit, "qkv": qkv})
    name, keys = "model.layers.0.self_attn.k_proj.weight", values("k", (128, 896))
    of_rank_0 = librefit.Piece(name, poisoned((64, 896)), shape=keys.shape, offset=(0, 0))
    update(*rig.ranks([{name: keys}], [[of_rank_0], [piece]]))
    assert exact(qkv[448:512], keys[64:])
    assert untouched(qkv[:448], qkv[512:])


@pytest.fixture
def process_group():
    dist = torch.distributed
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


@example("docs/usage.md", "full_tensor()")
def test_a_stream(rig, run, examples, process_group):
    weights = make_model("llama", 1).state_dict()
    trainer = fully_shard(make_model("llama", 1), mesh=process_group)
    receiver = rig.receiver(engine := blank_like(weights))
    while_pulling(receiver, lambda: run(examples[0], model=trainer))
    assert same(engine, weights)


@example("docs/usage.md", "`sender.push(only=")
def test_a_partial_update(rig, run, examples):
    shapes = {"q.lora_A.weight": (2, 5), "q.lora_B.weight": (5, 2), "q.weight": (5, 5)}
    trainer, engine = model(shapes), blank(shapes)
    sender, receiver = rig.ranks([trainer], [engine])
    update(sender, receiver)
    step(trainer, 2)
    while_pulling(receiver, lambda: run(examples[0], sender=sender))
    assert holds({"q.weight": engine.pop("q.weight")}, 1)
    assert holds(engine, 2)


@example("docs/usage.md", "sender.plan()")
def test_a_plan(rig, run, examples, capsys):
    engine = blank({"a": (33, 7), "b.wieght": (5,)})
    sender, _ = rig.ranks([model({"a": (33, 7), "b.weight": (5,)})], [engine])
    run(examples[0], sender=sender)
    assert re.search(r"b\.wieght.*b\.weight", capsys.readouterr().out)
    assert untouched(*engine.values())


@example("docs/usage.md", "`sender.push(verify=True)`", "`sender.verify()`")
def test_verifying(rig, run, examples):
    push, verify = examples
    sender, receiver = rig.ranks([model(SHAPES)], [engine := blank(SHAPES)])
    while_pulling(receiver, lambda: run(push, sender=sender))
    assert holds(engine, 1)
    engine["b"].zero_()
    with pytest.raises(librefit.MismatchError, match=r"\bb\b"):
        while_pulling(receiver, lambda: run(verify, sender=sender))
    assert receiver.state == "torn"


@example("docs/servers.md", "while running()")
def test_an_event_loop_never_serves_torn_weights(rig, run, examples):
    engine, stop, errors, served = model(SHAPES, 0), threading.Event(), [], []

    def serve():
        served.append(next((version for version in (0, 2) if holds(engine, version)), "torn"))

    def train():
        try:
            sender = rig.sender(None)
            eventually(lambda: served)
            with pytest.raises(librefit.MismatchError):
                sender.push(tensors=iter([("a", values("a", SHAPES["a"]))]))
            eventually(lambda: errors)
            assert holds({"a": engine["a"]}, 1), "the failed update wrote nothing"
            sender.push(tensors=model(SHAPES, 2))
            eventually(lambda: served[-1] == 2)
        finally:
            stop.set()

    names = {"running": lambda: not stop.is_set(), "serve": serve, "print": errors.append}
    succeed(train, lambda: run(examples[0], model=engine, select=select, **names))
    assert set(served) == {0, 2}


@example("docs/servers.md", "librefit.Delivery(")
def test_a_delivery_beside_pieces(rig, run, examples):
    head = values("rows", (151936, 1)) * values("columns", (896,))
    norm, loaded = poisoned((5,)), {}
    engine, pieces = SimpleNamespace(load_weights=loaded.update), [librefit.Piece("norm", norm)]
    names = run(examples[0], torch=torch, device="cpu", model=engine, pieces=pieces)
    update(rig.sender({"lm_head.weight": head, "norm": values("norm", (5,))}), names.receiver)
    assert same(loaded, {"lm_head.weight": head})
    assert holds({"norm": norm}, 1)


@example("docs/network.md", "refit keygen", "librefit.Sender(")
def test_across_hosts(run, examples, monkeypatch):
    keygen, peers = examples
    monkeypatch.setenv("REFIT_KEY", keygen.shell(then="printenv REFIT_KEY").strip())
    monkeypatch.setenv("REFIT_SHARED_MEMORY", "0")
    peers = peers.replacing("tcp://trainer-0:29600", tcp_endpoint())
    names = run(peers, model=model(SHAPES), engine=blank(SHAPES))
    report, _ = update(names.sender, names.receiver)
    assert list(report.routes) == ["network"]
    assert holds(names.engine, 1)


@example("docs/trainers.md", "from_transformers(")
def test_transformers(run, examples):
    trainer, engine = make_model("qwen3_moe", 1), make_model("qwen3_moe", 2)
    names = run(examples[0], model=trainer, engine=engine)
    update(names.sender, names.receiver)
    assert same(engine.state_dict(), trainer.state_dict())


@example("docs/trainers.md", "from_megatron(")
def test_megatron(rig, run, examples):
    transformers.Qwen3MoeConfig(vocab_size=30, num_attention_heads=4).save_pretrained(rig.folder)
    weights = megatron.checkpoint(heads=4, groups=2, vocabulary=30)
    gpt = megatron.make_stage(weights, 4, 2, range(megatron.LAYERS))
    code = examples[0].replacing("Qwen/Qwen3-30B-A3B", rig.folder)
    names = run(code, model=gpt, AutoConfig=transformers.AutoConfig)
    report, _ = update(names.sender, rig.receiver(engine := blank_like(weights)))
    assert list(report.routes) == ["direct"]
    assert same(engine, weights)


@example("docs/trainers.md", "merged_lora(")
def test_lora(rig, run, examples):
    from test_lora import adapted  # which skips this test if there is no peft

    trainer = adapted(make_model("llama", 1), target_modules="all-linear")
    merged = copy.deepcopy(trainer).merge_and_unload().state_dict()
    receiver = rig.receiver(engine := blank_like(merged))
    while_pulling(receiver, lambda: run(examples[0], model=trainer))
    assert same(engine, merged)


def batch_of(sequences):
    tokens = torch.randint(37, (sequences, 16), generator=torch.Generator().manual_seed(0))
    return {"input_ids": tokens, "labels": tokens}


def grads(module):
    return {name: weight.grad for name, weight in module.named_parameters()}


def train(module, optimizer):
    module(**batch_of(2)).loss.backward()
    optimizer.step()


@example("docs/offload.md", "librefit.Offloader(")
def test_offloading_around_a_push(rig, run, examples, capsys):
    away, back = examples[0].split("...")
    trainer, twin = make_model("llama", 1), make_model("llama", 1)
    optimizer, twins = (torch.optim.AdamW(each.parameters()) for each in (trainer, twin))
    train(trainer, optimizer), train(twin, twins)
    sender, receiver = rig.ranks([trainer], [engine := blank_like(twin.state_dict())])
    before = librefit.memory_report()["cpu"].offloaded
    names = while_pulling(
        receiver, lambda: run(away, model=trainer, optimizer=optimizer, sender=sender)
    )
    assert same(engine, twin.state_dict())
    with_grads_and_moments = 4 * sum(tensor.nbytes for tensor in engine.values())
    assert librefit.memory_report()["cpu"].offloaded >= before + with_grads_and_moments

    run(back, offloader=names.offloader)
    assert librefit.memory_report()["cpu"].offloaded <= before
    assert "offloaded" in capsys.readouterr().out
    train(trainer, optimizer), train(twin, twins)
    assert same(trainer.state_dict(), twin.state_dict())


@example("docs/offload.md", "ActivationOffload(")
def test_activations_on_a_stand_in_for_the_gpu(run, examples, monkeypatch):
    monkeypatch.setattr(_native, "Stash", LateStash)
    monkeypatch.setattr(_storage, "current_stream", lambda gpu: 0)
    on_host = partial(librefit.ActivationOffload, device="cpu")
    monkeypatch.setattr(librefit, "ActivationOffload", on_host)
    trainer, twin, batch = make_model("llama", 1), make_model("llama", 1), batch_of(512)
    names = run(examples[0].replacing("8 << 30", 8 << 20), model=trainer, batch=batch)
    twin(**batch).loss.backward()
    assert names.activations.offloaded_bytes > 0
    assert same(grads(trainer), grads(twin))


@example("docs/offload.md", "`refit mem ")
def test_the_memory_report_from_outside(examples):
    table, text = (examples[0].replacing("[--json]", flag).shell() for flag in ("", "--json"))
    assert table.split("\n")[0].split() == str(librefit.memory_report()).split("\n")[0].split()
    assert json.loads(text)["devices"][0]["total"] == librefit.memory_report()["cpu"].total


@pytest.fixture
def build():
    """The build that the command under test is from, or else the release."""
    for folder in Path(REFIT).absolute().parents[1], ROOT / "build/release":
        if (folder / "sender/librefit_sender.so").exists():
            return folder
    pytest.skip("the C libraries are not built; run make")


@example("docs/failures.md", "faults/sweep")
def test_replaying_a_trial(examples, build):
    if not (build / "tests/faults/sweep").exists():
        pytest.skip("the sweep is not built; run make tested-release")
    printed = examples[0].replacing("build/release", build).shell()
    assert re.search(r"kill 1, .* in all 1 faults.*; 0 trials failed", printed, re.DOTALL)


@pytest.fixture
def c_program(build, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{build}/sender:{build}/plugin", prepend=os.pathsep)
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", f"-L{build}/sender"]
    flags += ["-fsanitize=address,undefined"] if build.name == "sanitized" else []

    def compiled(code, library):
        program = tmp_path / f"line{code.line}"
        source = f'#line {code.line} "{code.page}"\n{code.text}'
        command = ["cc", *flags, "-x", "c", "-", "-o", program, library]
        subprocess.run(command, input=source, text=True, check=True)
        return program

    return compiled


@example("docs/c-api.md", "refit_sender_open", "dlopen")
def test_a_trainer_and_a_server_in_c(rig, examples, c_program):
    trainer, server = c_program(examples[0], "-lrefit_sender"), c_program(examples[1], "-ldl")
    output = partial(subprocess.check_output, text=True, timeout=60)
    printed = succeed(*(partial(output, [each, rig.endpoint]) for each in (trainer, server)))
    assert printed == ["", "6\n"]


def own_commands(code):
    return manual_commands.commands(code) if code.language in ("sh", manual.INLINE) else [None]


def test_the_projects_own_commands_exist(rig):
    found = [code for page in PAGES for code in manual.blocks(page) + manual.spans(page)]
    listed = {command for code in found for command in own_commands(code) if command}
    assert ("make", "demo") in listed
    listed |= {("integration/run", name) for name in claims.OTHER_SCRIPTS.values()}
    listed.add(("integration/run", "manual", *claims.INTEGRATION_CASES))
    wrong = [("make", "docs"), ("integration/run", "no"), ("integration/run", "vllm", "--no")]
    _, pipe = rig.process(manual_commands.report_faults, [*listed, *wrong])
    faults = pipe.recv()
    assert all(faults.pop(" ".join(command), None) for command in wrong), "the check is blind"
    assert faults == {}


def test_every_block_is_claimed():
    cases = claims.INTEGRATION_CASES.values()
    elsewhere = [(page, marker) for page, markers in cases for marker in markers]
    listed = [*RUN_HERE, *elsewhere, *claims.OTHER_SCRIPTS, *claims.NOT_RUN]
    claimed = {manual.find(*claim) for claim in listed}
    others = [block for page in PAGES for block in manual.blocks(page) if block not in claimed]
    unclaimed = [str(block) for block in others if not all(own_commands(block))]
    assert unclaimed == [], "give each a test here, or a line in manual_claims.py"


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", manual.prose(path), re.MULTILINE)
    plain = [re.sub(r"[^\w -]", "", each.strip().lower()).replace(" ", "-") for each in headings]
    return {*plain, *(f"{each}-{n}" for each in plain for n in range(1, plain.count(each)))}


def resolves(page, link):
    name, _, anchor = unquote(link).partition("#")
    path = (ROOT / page).parent / name if name else ROOT / page
    return path.exists() and (not anchor or anchor in anchors(path))


@pytest.mark.parametrize("page", [*PAGES, "CONTRIBUTING.md"])
def test_relative_links_resolve(page):
    text = re.sub(r"`[^`]+`", "", manual.prose(page))
    links = re.findall(r"(?:\]\(|^\[[^]]+\]: +)(?![a-z]+:)([^)\s]+)", text, re.MULTILINE)
    assert [link for link in links if not resolves(page, link)] == []
