"""The two engines that every layout refits."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import librefit
import torch
from layouts_case import PROMPT, State
from transformers import AutoModelForCausalLM, PretrainedConfig

SLICED_RANKS = 3
RECEIVERS = SLICED_RANKS + 1


class Engines(contextlib.ExitStack):
    """One has three ranks, which split each checkpoint tensor's last dimension, in bf16.

    The other is a transformers model in fp32, with its experts fused.
    """

    def __init__(self, endpoint: str, config: PretrainedConfig, state: State) -> None:
        super().__init__()
        self._model = AutoModelForCausalLM.from_config(
            config, experts_implementation="eager"
        ).eval()
        self._config = config
        self._ranks = [slices(state, rank) for rank in range(SLICED_RANKS)]
        receivers = [
            librefit.Receiver(pieces, endpoint, rank=rank, world_size=SLICED_RANKS, engine="sliced")
            for rank, pieces in enumerate(self._ranks)
        ]
        receivers.append(librefit.Receiver(librefit.from_transformers(self._model), endpoint))
        self._threads = self.enter_context(ThreadPoolExecutor(RECEIVERS))
        self._receivers = [self.enter_context(receiver) for receiver in receivers]

    def pull(self, check_trainers: Callable[[], object]) -> set[str]:
        """Take one update, and return its routes."""
        pulls = [self._threads.submit(receiver.pull) for receiver in self._receivers]
        while wait(pulls, timeout=0.1).not_done:
            check_trainers()
        return {route for pull in pulls for route in pull.result().routes}

    def check(self, state: State) -> None:
        for pieces in zip(*self._ranks, strict=True):
            whole, name = torch.cat([piece.tensor for piece in pieces], -1), pieces[0].name
            assert same_bits(whole, state[name].bfloat16()), f"{name} differs in the sliced engine"
        fresh = type(self._model).from_pretrained(None, config=self._config, state_dict=dict(state))
        for name, tensor in self._model.state_dict().items():
            assert same_bits(tensor, fresh.state_dict()[name]), f"{name} differs from a fresh load"

    @torch.no_grad()
    def check_logits(self, trainers: torch.Tensor) -> None:
        logits = self._model(PROMPT).logits
        torch.testing.assert_close(logits, trainers[..., : logits.shape[-1]], atol=1e-3, rtol=0)


def slices(state: State, rank: int) -> list[librefit.Piece]:
    pieces = []
    for name, whole in state.items():
        *rest, width = whole.shape
        start, stop = (width * each // SLICED_RANKS for each in (rank, rank + 1))
        blank = torch.full((*rest, stop - start), torch.nan, dtype=torch.bfloat16)
        offset = (*[0] * len(rest), start)
        pieces.append(librefit.Piece(name, blank, shape=whole.shape, offset=offset))
    return pieces


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(a.contiguous().view(torch.uint8), b.contiguous().view(torch.uint8))
