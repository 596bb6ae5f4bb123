"""`refit push`, on checkpoints written by the safetensors library and by transformers."""

import json
import os
import pty
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import blank, eventually, exact, holds, model, poisoned, together, untouched, values
from safetensors.torch import save_file
from tiny_models import make_model, same

REFIT = os.environ.get("REFIT_COMMAND", str(Path(sys.executable).with_name("refit")))
SHAPES = {"a.weight": (33, 7), "b.wéight": (5,), "scalar": (), "empty": (0, 3)}
INDEX = "model.safetensors.index.json"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize 9\n" % (b"0" * 64)


def refit(*arguments, **options):
    options = options or {"capture_output": True}
    return subprocess.run([REFIT, *map(str, arguments)], text=True, timeout=60, **options)


def push(rig, path, receivers, *options):
    pulls = (lambda receiver=receiver: receiver.pull(wait=30) for receiver in receivers)
    return together(lambda: refit("push", *options, path, rig.endpoint), *pulls)[0]


@pytest.fixture
def folder(tmp_path):
    """A checkpoint in two shards, under an awkward path."""
    folder = tmp_path / "mödel [v2] $x"
    folder.mkdir()
    tensors = model(SHAPES)
    files = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        shard = {name: tensor for name, tensor in tensors.items() if files[name] == file}
        save_file(shard, folder / file, metadata={"format": "pt"})
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": files}, indent=2))
    return folder


def as_single(folder, name="model.safetensors"):
    for path in folder.iterdir():
        path.unlink()
    save_file(model(SHAPES), folder / name)
    return folder


def as_cache(folder):
    """Lay the files out as huggingface_hub does, and return the model's folder."""
    cache = folder.parent / "models--org--name"
    snapshot = cache / "snapshots/0a1b2c"
    snapshot.mkdir(parents=True)
    blobs = folder.rename(cache / "blobs")
    for number, path in enumerate(list(blobs.iterdir())):
        path.rename(blobs / str(number))
        (snapshot / path.name).symlink_to(f"../../blobs/{number}")
    return cache


def as_snapshot(folder):
    return as_cache(folder) / "snapshots/0a1b2c"


def as_saved_on_windows(folder):
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"] = dict(reversed(index["weight_map"].items()))
    text = json.dumps(dict(reversed(index.items())), indent="\t", ensure_ascii=False)
    (folder / INDEX).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return folder


@pytest.mark.parametrize(
    "arrange",
    [
        *(as_single, as_saved_on_windows),
        lambda folder: f"{folder}/",
        lambda folder: folder / INDEX,
        lambda folder: as_snapshot(folder) / INDEX,
        lambda folder: as_single(folder, "other.safetensors"),
        lambda folder: as_single(folder, "model-00001-of-00001.safetensors"),
        lambda folder: as_single(folder) / "model.safetensors",
    ],
)
def test_ways_to_name_a_checkpoint(rig, folder, arrange):
    engine = blank(SHAPES)
    result = push(rig, arrange(folder), [rig.receiver(engine)])
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("version 1 is on 1 receiver:")
    assert holds(engine, 1)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("shard_size", "arrange"),
    [
        *(("1GB", arrange) for arrange in (Path, as_cache)),
        *(("3KB", arrange) for arrange in (Path, as_cache, as_snapshot, as_saved_on_windows)),
    ],
)
def test_checkpoints_as_transformers_saves_them(rig, tmp_path, tied, shard_size, arrange):
    trained, engine = (make_model("llama", seed, tie_word_embeddings=tied) for seed in (1, 2))
    folder = tmp_path / "modèle d'été" / "step 12"
    trained.save_pretrained(folder, max_shard_size=shard_size)
    files = [file.read_bytes() for file in folder.glob("*.safetensors")]
    assert (len(files) > 1) == (shard_size == "3KB")
    assert any(b"lm_head" in file for file in files) != tied
    result = push(rig, arrange(folder), [rig.receiver(engine)])
    assert (result.returncode, result.stderr) == (0, "")
    assert same(engine.state_dict(), trained.state_dict())


def test_every_type_at_any_alignment(rig, tmp_path):
    names = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 bool int8 int16 int32 int64"
    tensors = {n: values(n, (3, 67), dtype=getattr(torch, n)) for n in [*names.split(), "uint8"]}
    path = tmp_path / "model.safetensors"
    save_file(tensors, path)
    data = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    path.write_bytes(struct.pack("<Q", end - 7) + data[8:end] + b" " + data[end:])
    engine = {name: poisoned(tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
    engine["float32"] = poisoned((3, 67))
    assert push(rig, path, [rig.receiver(engine)]).returncode == 0
    assert all(exact(held, tensors[name].to(held.dtype)) for name, held in engine.items())


def test_every_running_server_gets_it_with_the_options(rig, folder):
    engines = [blank(SHAPES), blank(SHAPES)]
    receivers = [rig.receiver(engine, engine=name) for name, engine in enumerate(engines)]
    result = push(rig, folder, receivers, "--version", 40, "--skip", "a.*")
    assert "version 40 is on 2 receivers" in result.stdout
    for engine in engines:
        assert untouched(engine.pop("a.weight"))
        assert holds(engine, 1)


def refusal(rig, path):
    """Check that the command fails before a server hears of it, and return its one line."""
    receiver = rig.receiver(blank(SHAPES))
    result = refit("push", path, rig.endpoint)
    assert result.returncode == 1
    assert (receiver.pull(wait=0), receiver.state) == (None, "empty")
    (line,) = result.stderr.splitlines()
    return line


def header(text):
    return struct.pack("<Q", len(text)) + text.encode() + bytes(64)


def entry(dtype='"BF16"', shape="[2]", offsets="[0,4]"):
    return header(f'{{"a.weight":{{"dtype":{dtype},"shape":{shape},"data_offsets":{offsets}}}}}')


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("model-0.safetensors", lambda data: data[:-1], "is truncated"),
        ("model-0.safetensors", lambda data: data[:20], "truncated in its header"),
        ("model-0.safetensors", lambda data: b"", "only 0 bytes"),
        ("model-0.safetensors", lambda data: None, "No such file"),
        ("model-0.safetensors", lambda _: LFS_POINTER, "Git LFS pointer"),
        ("model-0.safetensors", lambda data: data[:-3] + data[-5:], "is damaged"),
        ("model-0.safetensors", lambda _: b"PK\x03\x04 a pickled checkpoint", "not a safetensors"),
        ("model-0.safetensors", lambda _: header("[" * 100000), "no valid safetensors header"),
        ("model-0.safetensors", lambda _: header("{}"), "does not hold 'a.weight'"),
        ("model-0.safetensors", lambda _: entry(dtype='"C64"'), "unsupported type C64"),
        ("model-0.safetensors", lambda _: entry(shape="[3]"), "does not match"),
        ("model-0.safetensors", lambda _: entry(shape=f"[{1 << 62},4]"), "does not match"),
        ("model-0.safetensors", lambda _: entry(offsets="[-4,0]"), "does not match"),
        ("model-0.safetensors", lambda _: entry(offsets="[0]"), "malformed"),
        (INDEX, lambda data: data[:-5], "not valid JSON"),
        (INDEX, lambda _: LFS_POINTER, "Git LFS pointer"),
        (INDEX, lambda _: b"{}", "no weight_map"),
        (INDEX, lambda _: None, "2 .safetensors files and no"),
        ("model.safetensors", lambda _: b"stale", "one is stale"),
    ],
)
def test_a_damaged_checkpoint_is_named_before_any_server_is_touched(
    rig, folder, file, damage, cause
):
    path = folder / file
    path.touch()
    damaged = damage(path.read_bytes())
    path.unlink() if damaged is None else path.write_bytes(damaged)
    assert cause in refusal(rig, folder)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda blob: os.truncate(blob, blob.stat().st_size - 1), "is truncated"),
        (lambda blob: blob.write_bytes(LFS_POINTER), "Git LFS pointer"),
        (Path.unlink, "No such file"),
    ],
)
def test_a_bad_last_shard_in_the_cache_is_named(rig, tmp_path, damage, cause):
    make_model("llama", 1).save_pretrained(tmp_path / "saved", max_shard_size="3KB")
    cache = as_cache(tmp_path / "saved")
    shard = max(cache.glob("snapshots/*/*.safetensors"))
    damage(shard.resolve())
    message = refusal(rig, cache)
    assert str(shard) in message
    assert cause in message


def test_a_cache_with_two_revisions_is_ambiguous(rig, folder):
    cache = as_cache(folder)
    (cache / "snapshots/3d4e5f").mkdir()
    assert "has 2 revisions" in refusal(rig, cache)


def test_a_lone_shard_does_not_pass_for_a_checkpoint(rig, folder):
    as_single(folder, "model-00001-of-00002.safetensors")
    assert "one shard of several" in refusal(rig, folder)


def test_a_mismatch_and_an_absent_server_are_failures(rig, folder):
    result = refit("push", "--timeout", 0.2, folder, rig.endpoint)
    assert result.returncode == 1
    assert "0 of 1 receivers" in result.stderr
    result = push(rig, folder, [rig.receiver(blank({**SHAPES, "extra": (1,)}))])
    assert result.returncode == 1
    assert "extra" in result.stderr


@pytest.mark.parametrize(
    "arguments", [[], ["pull"], ["push", "x"], ["push", "--receivers", "two", "x", "ipc://y"]]
)
def test_bad_usage(arguments):
    result = refit(*arguments)
    assert result.returncode == 2
    assert "usage: refit push" in result.stderr


def test_a_terminal_gets_a_progress_bar(rig, folder):
    screen, terminal = pty.openpty()
    receiver = rig.receiver(blank(SHAPES))
    together(lambda: refit("push", folder, rig.endpoint, stderr=terminal), receiver.pull)
    shown = os.read(screen, 4096).decode()
    os.close(terminal)
    os.close(screen)
    assert "####] 100%" in shown


def test_ctrl_c_removes_the_sockets(rig, folder):
    with subprocess.Popen([REFIT, "push", folder, rig.endpoint]) as process:
        eventually((rig.folder / "refit+0h").exists)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert not list(rig.folder.iterdir())


def test_mem_prints_a_table_or_json():
    table, host = refit("mem").stdout, json.loads(refit("mem", "--json").stdout)["devices"][0]
    assert (
        0 < host["used"] < host["total"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    )
    assert host["resident"] is None
    assert f"{host['total'] / 2**20:.1f}" in table
    assert refit("mem", "--yaml").returncode == 2


def test_plan_shows_the_bytes_and_the_mismatches_and_moves_nothing(rig):
    path, engine = rig.folder / "model.safetensors", blank({"layer.weight": (1000, 500)})
    rig.receiver(engine)
    save_file(model({"layer.weight": (1000, 500)}), path)
    fits = refit("plan", path, rig.endpoint)
    assert fits.returncode == 0
    assert fits.stdout.splitlines()[-1].split()[:4] == ["all", "0.000", "1.000", "0.000"]
    save_file(model({"model.layer.weight": (1000, 500)}), path)
    misfits = refit("plan", path, rig.endpoint)
    assert misfits.returncode == 1
    assert "nearest is model.layer.weight" in misfits.stderr
    assert untouched(*engine.values())
