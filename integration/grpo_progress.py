"""A table of each step's reward, and of where rank 0's time went."""

import contextlib
import time
from collections.abc import Iterator

import torch.distributed as dist
from grpo_rollouts import Rollouts

PHASES = ("offload", "refit", "sample", "restore", "train")


class Progress:
    def __init__(self) -> None:
        self.rewards: list[float] = []
        self._seconds = dict.fromkeys(PHASES, 0.0)
        phases = "".join(f"{phase + ' ms':>12}" for phase in PHASES)
        self.say(f"step  reward{phases}  logprob gap  a rollout")

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        dist.barrier()  # or waiting for the slower rank would count towards the next phase
        self._seconds[phase] += time.perf_counter() - start

    def end_step(self, rollouts: Rollouts, gap: float) -> None:
        total = rollouts.rewards().mean()
        dist.all_reduce(total)
        self.rewards.append(total.item() / dist.get_world_size())
        times = "".join(f"{seconds * 1e3:12.1f}" for seconds in self._seconds.values())
        numbers = " ".join(map(str, rollouts.tokens[-1].tolist()))
        self.say(f"{len(self.rewards):4}{self.rewards[-1]:8.2f}{times}{gap:13.1e}  {numbers}")
        self._seconds = dict.fromkeys(PHASES, 0.0)

    def say(self, line: str) -> None:
        if dist.get_rank() == 0:
            print(line, flush=True)
