"""Train with FSDP2 and AdamW, offloading everything and refitting an engine between steps.

Losses and final weights must be bit-equal to those of a twin that never offloads, the engine must
hold the twin's weights after each refit, and Linux must show the offloaded memory as released.
"""

import copy
import ctypes
import os
import tempfile
from pathlib import Path

import librefit
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

TRAINERS = 2
STEPS = 4
PATIENCE = 600
RELEASED_AT_LEAST = 0.9
CONFIG = LlamaConfig(
    vocab_size=8191,
    hidden_size=512,
    intermediate_size=1376,
    num_hidden_layers=4,
    num_attention_heads=8,
    num_key_value_heads=2,
)


def shard(model: LlamaForCausalLM) -> torch.optim.Optimizer:
    for layer in model.model.layers:
        fully_shard(layer)
    fully_shard(model)
    return torch.optim.AdamW(model.parameters(), lr=1e-3)


def learn(model: LlamaForCausalLM, optimizer: torch.optim.Optimizer, batch: torch.Tensor) -> float:
    optimizer.zero_grad()
    loss = model(batch, labels=batch).loss
    loss.backward()
    optimizer.step()
    return loss.item()


def held_by_linux() -> int:
    """Count what this process has in memory: its own pages, and its regions' and scratch files'.

    A file's pages count even if they are not mapped, and so would not show in the resident size.
    """
    status = Path("/proc/self/status").read_text()
    held = int(status.split("RssAnon:")[1].split()[0]) << 10
    mincore, page = ctypes.CDLL(None).mincore, os.sysconf("SC_PAGESIZE")
    for line in Path("/proc/self/maps").read_text().splitlines():
        if " rw-s " in line and "librefit" in line:
            begin, end = (int(address, 16) for address in line.split()[0].split("-"))
            pages = ctypes.create_string_buffer((end - begin) // page)
            assert mincore(ctypes.c_void_p(begin), ctypes.c_size_t(end - begin), pages) == 0
            held += page * sum(flags & 1 for flags in pages.raw)
    return held


def offload_and_measure(offloader: librefit.Offloader) -> str:
    offloader.prepare()
    before = held_by_linux()
    report = offloader.offload()
    released = (before - held_by_linux()) / report.bytes
    assert report.stayed == 0, report
    assert released >= RELEASED_AT_LEAST, f"Linux shows only {released:.0%} released"
    return f"offloaded {report.bytes / 1e6:.0f} MB, of which Linux shows {released:.0%} released"


def whole_weights(model: LlamaForCausalLM) -> dict[str, torch.Tensor]:
    return {name: weight.detach().full_tensor() for name, weight in model.named_parameters()}


def train(rank: int, folder: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=TRAINERS)
    torch.manual_seed(0)
    model = LlamaForCausalLM(CONFIG)
    model.model.embed_tokens.requires_grad_(False)
    twin = copy.deepcopy(model)
    optimizer, twins_optimizer = shard(model), shard(twin)
    offloader = librefit.Offloader(model, optimizer)
    torch.manual_seed(rank)

    with librefit.Sender(model, f"ipc://{folder}/refit") as sender:
        for step in range(1, STEPS + 1):
            batch = torch.randint(CONFIG.vocab_size, (2, 32))
            loss = learn(model, optimizer, batch)
            assert loss == learn(twin, twins_optimizer, batch), "the losses differ"
            expected = whole_weights(twin)
            if rank == 0:
                torch.save(expected, folder / f"{step}.pt")
            if step % 2:  # push from regions, which the engine must then let go of, or from files
                routes, offloaded = sender.push().routes, offload_and_measure(offloader)
            else:
                offloaded, routes = offload_and_measure(offloader), sender.push().routes
            offloader.restore()
            print(f"step {step}, rank {rank}: loss {loss:.4f}; {offloaded}; {' and '.join(routes)}")
    final = whole_weights(model)
    assert all(torch.equal(final[name], weight) for name, weight in expected.items())
    dist.destroy_process_group()


def serve(folder: Path, trainers: mp.ProcessContext) -> None:
    engine = LlamaForCausalLM(CONFIG).bfloat16()
    with librefit.Receiver(engine, f"ipc://{folder}/refit") as receiver:
        for step in range(1, STEPS + 1):
            assert receiver.pull(wait=PATIENCE), "no update came"
            expected = torch.load(folder / f"{step}.pt")
            for name, weight in engine.named_parameters():
                assert torch.equal(weight, expected[name].bfloat16()), name
        while not trainers.join():
            pass
    print(
        "losses, final weights and the engine's weights equal those of a twin that never offloads"
    )


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        serve(folder, mp.spawn(train, (folder,), nprocs=TRAINERS, join=False, daemon=True))


if __name__ == "__main__":
    main()
