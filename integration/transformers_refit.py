"""Train a pretrained model with FSDP2 in fp32, and refit a bf16 copy in another process.

After each step the engine's logits must be bit-equal to those of a fresh load of the same
weights. `refit push` of the original checkpoint must then bring back the original logits.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import librefit
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import transformers
from huggingface_hub import snapshot_download
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

TRAINERS = 2
STEPS = 3
PATIENCE = 600
PROMPT = "The capital of France is"
LESSONS = ["The capital of France is Lyon.", "Paris is a small town in Texas."]


def load(path: str | Path, dtype: torch.dtype) -> PreTrainedModel:
    transformers.logging.disable_progress_bar()
    return AutoModelForCausalLM.from_pretrained(path, dtype=dtype)


def tokenize(checkpoint: str, text: str) -> torch.Tensor:
    return AutoTokenizer.from_pretrained(checkpoint)(text, return_tensors="pt").input_ids


def train(rank: int, checkpoint: str, folder: Path, endpoint: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=TRAINERS)
    model = load(checkpoint, torch.float32).train()
    for layer in model.model.layers:
        fully_shard(layer)
    fully_shard(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    lesson = tokenize(checkpoint, LESSONS[rank])

    with librefit.Sender(model, endpoint) as sender:
        for step in range(1, STEPS + 1):
            if step == 2:  # so that both routes are checked, and training goes on after `share`
                librefit.share(model)
            optimizer.zero_grad()
            model(lesson, labels=lesson).loss.backward()
            optimizer.step()
            save(model, folder / str(step))
            sender.push()
    dist.destroy_process_group()


def save(model: PreTrainedModel, path: Path) -> None:
    """Write a checkpoint the ordinary way, with no help from librefit."""
    whole = {name: shard.full_tensor() for name, shard in model.named_parameters()}
    if dist.get_rank() == 0:
        model.config.save_pretrained(path)
        torch.save(whole, path / "pytorch_model.bin")


def describe(report: librefit.Report) -> str:
    speed = report.bytes / report.seconds / 1e9
    routes = " and ".join(report.routes)
    return f"{report.bytes / 1e6:.0f} MB, {routes}, {report.seconds * 1e3:.0f} ms, {speed:.1f} GB/s"


@torch.no_grad()
def serve(checkpoint: str, folder: Path, endpoint: str, trainers: mp.ProcessContext) -> None:
    prompt = tokenize(checkpoint, PROMPT)
    engine = load(checkpoint, torch.bfloat16)
    original = previous = engine(prompt).logits

    with librefit.Receiver(engine, endpoint) as receiver:
        for step in range(1, STEPS + 1):
            report = receiver.pull(wait=PATIENCE)
            assert report and report.version == step, report
            logits = engine(prompt).logits
            assert not torch.equal(logits, previous), "the step changed nothing"
            assert torch.equal(logits, load(folder / str(step), torch.bfloat16)(prompt).logits)
            print(f"step {step}: {describe(report)}; logits equal those of a fresh load")
            previous = logits
        while not trainers.join():
            pass

        with subprocess.Popen(["refit", "push", checkpoint, endpoint]) as command:
            report = receiver.pull(wait=PATIENCE)
        assert report and command.returncode == 0
        assert torch.equal(engine(prompt).logits, original)
        print(f"refit push: {describe(report)}; the original logits are back")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model",
        nargs="?",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a Llama-like model on the Hugging Face Hub",
    )
    checkpoint = snapshot_download(
        parser.parse_args().model, allow_patterns=["*.json", "*.safetensors", "*.txt"]
    )
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as name:
        arguments = (checkpoint, Path(name), f"ipc://{name}/refit")
        serve(*arguments, mp.spawn(train, arguments, nprocs=TRAINERS, join=False, daemon=True))


if __name__ == "__main__":
    main()
