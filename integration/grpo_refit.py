"""Teach a small random model to count with GRPO: FSDP2 trains, and a stock llama-server samples.

A prompt is a number from 1 to 10. The reward is the share of the answer's numbers that follow the
one before, with 1 after 10. At each step the trainer refits the server, and is offloaded while the
server samples.
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import mean

import librefit
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from grpo_progress import Progress
from grpo_rollouts import NUMBERS, Rollouts, make_policy, sample
from llama_cpp_gguf import write_gguf
from llama_cpp_server import Server, install, shim_settings
from torch.distributed.fsdp import fully_shard

RANKS = 2
STEPS = 50
GROUP = 8  # answers to each prompt
SLOTS = ("--parallel", str(GROUP))


def train(rank: int, server: Server, endpoint: str, folder: Path) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    policy = make_policy(seed=1)
    for module in (*policy.model.layers, policy):
        fully_shard(module)
    optimizer = torch.optim.AdamW(policy.parameters(), lr=3e-3)
    offloader = librefit.Offloader(policy, optimizer)  # which also shares the parameters
    prompts = [1 + index for index in range(rank, NUMBERS, RANKS) for _ in range(GROUP)]
    progress = Progress()

    with librefit.Sender(policy, endpoint) as sender:
        for step in range(1, STEPS + 1):
            with progress.timing("offload"):
                offloader.offload("grads", "optimizer")
            with progress.timing("refit"):
                sender.push()
            with progress.timing("offload"):
                offloader.offload("params")
            with progress.timing("sample"):
                rollouts = sample(server, prompts, first_seed=(step * RANKS + rank) * len(prompts))
            with progress.timing("restore"):
                offloader.restore()
            with progress.timing("train"):
                gap = learn(policy, optimizer, rollouts)
            progress.end_step(rollouts, gap)

    start, end = mean(progress.rewards[:3]), mean(progress.rewards[-3:])
    progress.say(f"the reward went from {start:.2f} to {end:.2f}")
    assert end > start + 0.3, "the reward did not rise"
    dist.destroy_process_group()


def learn(policy: torch.nn.Module, optimizer: torch.optim.Optimizer, rollouts: Rollouts) -> float:
    """Take one step. Return how far the server's log-probabilities were from the trainer's."""
    rewards = rollouts.rewards().view(-1, GROUP)
    advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-6)
    logits = policy(rollouts.tokens[:, :-1]).logits
    logprobs = logits.log_softmax(-1).gather(-1, rollouts.tokens[:, 1:, None]).squeeze(-1)
    # Each batch is used once, so the ratio is about 1 and needs no clipping.
    ratios = (logprobs - rollouts.logprobs).exp()
    (-ratios * advantages.view(-1, 1)).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    gap = (logprobs - rollouts.logprobs).abs().max().item()
    assert gap < 0.01, f"the server does not have the trainer's weights: they differ by {gap}"
    return gap


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    install()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder, endpoint = Path(name), f"ipc://{name}/refit"
        other = make_policy(seed=0)  # so the first refit matters too
        other.config.save_pretrained(folder)
        file = write_gguf(folder, other.state_dict(), torch.float32, folder / "model.gguf")
        with Server(file, *SLOTS, settings=shim_settings(endpoint)) as server:
            mp.start_processes(train, (server, endpoint, folder), RANKS, start_method="fork")


if __name__ == "__main__":
    main()
