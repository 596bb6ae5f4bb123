"""The suite's own tools must be able to see a fault."""

import pytest
import torch
from backends import gpu, needs_cuda
from parts import GUARD_BYTES, Part
from ranks import Rank


def spoil_and_check(rank, part, at):
    rank.hold([part])
    rank.fill(1)
    rank.check(1)
    holding = rank.holdings[0]
    image = holding.image(1)
    image[at] ^= 1
    holding.memory.write(holding.flat, image)
    with pytest.raises(AssertionError, match="1 bytes differ"):
        rank.check(1)


@pytest.mark.parametrize("allocator", ["torch", "vmm", "pool"])
@pytest.mark.parametrize("at", [0, GUARD_BYTES, GUARD_BYTES + 2], ids=["guard", "value", "gap"])
def test_one_wrong_bit_is_seen(job, allocator, at):
    part = Part("w", (5, 3), gpu(0), strides=(8, 2), skew=1, allocator=allocator)
    job.rank().call(spoil_and_check, part, at)


def describe_tensor(rank):
    tensor = rank.pieces()[0].tensor
    return tensor.device, tensor.data_ptr() % 16, tensor[1:].shape


@needs_cuda
def test_a_process_holds_cuda_tensors(job):
    rank = job.rank({})
    rank.call(Rank.hold, [Part("w", (5, 3), gpu(1), skew=3)])
    assert rank.call(describe_tensor) == (torch.device("cuda", gpu(1)), 3, (4, 3))
