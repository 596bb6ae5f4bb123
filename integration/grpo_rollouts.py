"""The counting task: its policy, its rollouts and their rewards."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from llama_cpp_server import Server, completion
from transformers import LlamaConfig, LlamaForCausalLM

NUMBERS = 10  # token N is the number N; token 0 ends a text, and is never sampled
ANSWER_LENGTH = 6
_REQUESTS_AT_ONCE = 4


def make_policy(seed: int) -> LlamaForCausalLM:
    torch.manual_seed(seed)
    sizes = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=NUMBERS + 1, num_attention_heads=4, **sizes))


@dataclass
class Rollouts:
    tokens: torch.Tensor
    """A row is a prompt and its answer."""
    logprobs: torch.Tensor
    """The server's, for each token of the answer."""

    def rewards(self) -> torch.Tensor:
        return (self.tokens.diff() % NUMBERS == 1).float().mean(1)


def sample(server: Server, prompts: list[int], first_seed: int) -> Rollouts:
    def answer(index: int) -> list[dict]:
        request = completion([prompts[index]], ANSWER_LENGTH, n_probs=1)
        unbiased = {"samplers": ["temperature"], "temperature": 1, "seed": first_seed + index}
        return server.call("/completion", request | unbiased)["completion_probabilities"]

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        answers = list(pool.map(answer, range(len(prompts))))
    tokens = torch.tensor([[token["id"] for token in each] for each in answers])
    logprobs = torch.tensor([[token["logprob"] for token in each] for each in answers])
    return Rollouts(torch.cat([torch.tensor(prompts)[:, None], tokens], 1), logprobs)
