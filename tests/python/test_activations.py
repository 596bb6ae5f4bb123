"""Activation offload under real autograd. The stash is a host stand-in that copies as late as it
legally can; the conformance suite tests the real one."""

import ctypes
import random
import weakref

import pytest
import torch
from helpers import MIB, exact
from librefit import ActivationOffload, UsageError, _native, _storage


class LateStash:
    def __init__(self, memory, size):
        self.memory = torch.zeros(size, dtype=torch.uint8)
        self.copies, self.done = [], 0

    def copy(self, inwards, offset, address, size, stream):
        assert offset + size <= len(self.memory)
        ends = (self.memory.data_ptr() + offset, address)
        self.copies.append((*(ends if inwards else ends[::-1]), size))
        if not inwards:
            ctypes.memset(address, 0xFF, size)
        return len(self.copies) - 1

    def join(self, number, stream):
        for copy in self.copies[self.done : number + 1]:
            ctypes.memmove(*copy)
        self.done = max(self.done, number + 1)


@pytest.fixture
def offload(monkeypatch):
    monkeypatch.setattr(_native, "Stash", LateStash)
    monkeypatch.setattr(_storage, "current_stream", lambda gpu: 0)
    made = []

    def make(capacity=MIB, **options):
        made.append(ActivationOffload(capacity, "cpu", min_bytes=256, **options))
        return made[-1]

    yield make
    assert all(each._stash.done == len(each._stash.copies) for each in made), "unjoined copies"


def encoder():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 48, dropout=0, batch_first=True)
    return torch.nn.Sequential(layer, torch.nn.Linear(16, 16), torch.nn.Tanh())


@pytest.mark.parametrize("seed", range(20))
def test_grads_are_exact_for_any_capacity_and_order_of_microbatches(offload, seed):
    pick = random.Random(seed)
    context = offload(pick.choice([600, 9000, 40_000, MIB]), prefetch=pick.randint(0, 4))
    net, twin, pending = encoder(), encoder(), []
    for _ in range(12):
        batch = torch.randn(pick.randint(1, 3), 9, 16)
        with context:
            loss = net(batch).square().sum()
        assert context.offloaded_bytes + context.overflow_bytes > 0
        pending.append((loss, twin(batch).square().sum()))
        while pending and pick.random() < 0.5:
            for each in pending.pop(pick.randrange(len(pending))):
                each.backward()
    pending.append((net(batch).sum(), twin(batch).sum()))
    for pair in pending:
        for each in pair:
            each.backward()
    assert all(
        exact(a.grad, b.grad) for a, b in zip(net.parameters(), twin.parameters(), strict=True)
    )


def test_an_activation_is_freed_and_saved_once_and_parameters_stay(offload):
    weight = torch.nn.Parameter(torch.randn(32, 32))
    with offload() as context:
        hidden = torch.randn(8, 32)
        memory, expected = weakref.ref(hidden.untyped_storage()), 2 * hidden.sum(0)
        loss = (hidden @ weight.t()).sum() + (hidden @ weight.t()).sum()
    del hidden
    assert memory() is None
    assert context.offloaded_bytes == 8 * 32 * 4
    loss.backward()
    torch.testing.assert_close(weight.grad[0], expected)


def test_a_prefetch_that_is_never_used_is_still_joined(offload):
    start = torch.randn(300, requires_grad=True)
    with offload():
        unused = start.exp()
        loss = start.tanh().sum()
    loss.backward(retain_graph=True)
    loss.backward()
    torch.testing.assert_close(start.grad, 2 * (1 - start.detach().tanh() ** 2))
    assert exact(unused.grad_fn._saved_result, unused)


@pytest.mark.parametrize("size", [3, 300])
def test_a_write_in_place_is_still_an_error(offload, size):
    with offload():
        result = torch.randn(size, requires_grad=True).exp()
        result.add_(1)
    with pytest.raises(RuntimeError, match="modified in place"):
        result.sum().backward()


def test_it_needs_a_gpu():
    with pytest.raises(UsageError, match="only from a GPU"):
        ActivationOffload(MIB, "cpu")
