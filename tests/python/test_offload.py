"""Offload of a trainer on the host."""

import copy
import itertools
import os
import resource
import signal
import tempfile
from types import SimpleNamespace

import librefit
import pytest
import torch
from helpers import MIB, blank, eventually, exact, holds, mapped_regions, model, step, update
from librefit import Offloader, RefitError, UsageError, _storage

SHAPES = {"a": (1024, 1024), "b": (3,), "c": (700, 512)}


@pytest.fixture(autouse=True, params=["swapping", "tensor by tensor"])
def mover(request, monkeypatch):
    """The second is what PyTorch 2.11 and 2.12 get."""
    if request.param != "swapping":
        monkeypatch.setattr(_storage, "make_mover", _storage._TensorMover)


def resident():
    return librefit.memory_report()["cpu"].resident


def network(width=64):
    torch.manual_seed(0)
    layers = torch.nn.Linear(width, width), torch.nn.BatchNorm1d(width), torch.nn.Linear(width, 8)
    net = torch.nn.Sequential(*layers)
    net[0].bias.requires_grad_(False)
    return net


def train(net, optimizer, seed, set_to_none=True):
    optimizer.zero_grad(set_to_none)
    batch = torch.randn(5, net[0].in_features, generator=torch.Generator().manual_seed(seed))
    loss = net(batch).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()


def everything(net, optimizer):
    moments = [tensor for state in optimizer.state.values() for tensor in state.values()]
    grads = [param.grad for param in net.parameters() if param.grad is not None]
    return [*net.state_dict().values(), *moments, *grads]


@pytest.mark.parametrize("set_to_none", [True, False])
def test_training_equals_a_twin_that_never_offloads(set_to_none):
    net, twin = network(), network()
    optimizer, twins = (torch.optim.AdamW(each.parameters()) for each in (net, twin))
    offloader, addresses, before = Offloader(net, optimizer), set(), resident()
    for seed in range(4):
        assert train(net, optimizer, seed, set_to_none) == train(twin, twins, seed, set_to_none)
        assert offloader.offload().stayed == 0
        assert resident() < before
        offloader.restore()
        weight = net[0].weight
        addresses.add((weight.data_ptr(), optimizer.state[weight]["exp_avg"].data_ptr()))
    assert len(addresses) == 1
    assert all(map(exact, everything(net, optimizer), everything(twin, twins)))


def test_every_order_of_calls_is_safe():
    net = network()
    optimizer = torch.optim.AdamW(net.parameters())
    train(net, optimizer, 0)
    offloader = Offloader(net, optimizer)
    expected = copy.deepcopy(everything(net, optimizer))
    kinds = ("params", "grads", "optimizer") * 2
    for calls in itertools.product((offloader.offload, offloader.restore), repeat=6):
        for call, kind in zip(calls, kinds, strict=True):
            call(kind)
    assert offloader.restore().bytes == 0
    assert all(map(exact, everything(net, optimizer), expected))


def shared_memory():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("RssShmem"))


def test_the_system_gets_the_memory_back_and_the_report_agrees():
    tensors = [torch.ones(33 * MIB, dtype=torch.uint8) for _ in range(3)]
    offloader = Offloader(tensors)
    before, counted = shared_memory(), librefit.memory_report()["cpu"]
    assert offloader.offload().bytes == 99 * MIB
    after = librefit.memory_report()["cpu"]
    assert before - shared_memory() >= 98 * MIB
    assert counted.resident - after.resident == after.offloaded - counted.offloaded == 99 * MIB
    assert offloader.offload().bytes == 0
    assert offloader.restore().bytes == 99 * MIB
    assert all(tensor.all() for tensor in tensors)


def test_an_offloaded_tensor_can_be_read_written_and_freed():
    tensors = model(SHAPES)
    offloader = Offloader(tensors)
    offloader.offload()
    assert holds(tensors, 1)
    step(tensors, 2)
    del tensors["a"]
    offloader.offload()
    assert offloader.restore().bytes < 2 * MIB
    assert holds(tensors, 2)


def test_discarded_grads_come_back_as_zeros_and_keep_later_writes():
    net = network()
    optimizer = torch.optim.SGD(net.parameters())
    train(net, optimizer, 0)
    weights = copy.deepcopy(net.state_dict())
    offloader = Offloader(net, optimizer)
    offloader.offload(discard_grads=True)
    net[2].bias.grad += 3
    offloader.restore()
    assert not net[0].weight.grad.any()
    assert net[2].bias.grad.tolist() == [3] * 8
    assert all(map(exact, net.state_dict().values(), weights.values()))


def bytes_written(call):
    def count():
        with open("/proc/self/io") as io:
            return next(int(line.split()[1]) for line in io if line.startswith("wchar"))

    before = count()
    call()
    return count() - before


def test_unchanged_state_is_written_once_unless_pytorch_saw_it_change():
    net = network(1024)
    net[0].requires_grad_(False)
    offloader = Offloader(net)

    def cycle(unchanged):
        written = bytes_written(lambda: offloader.offload(unchanged=unchanged))
        offloader.restore()
        return written

    assert 4 * MIB < cycle("params") < 1.05 * 4 * MIB
    assert cycle("params") == 0
    assert 0 < cycle("frozen") < MIB
    net[0].weight.fill_(7)
    assert cycle("params") >= 4 * MIB
    assert (net[0].weight == 7).all()


def test_flat_buffers_keep_their_views_and_master_copies_are_optimizer_state():
    flat, flat_grads = torch.arange(4096.0).bfloat16(), torch.ones(4096)
    net = torch.nn.ParameterList(list(flat.view(4, 1024)))
    for param, grad in zip(net, flat_grads.view(4, 1024), strict=True):
        param.main_grad = grad
    masters = [param.detach().float() for param in net]
    wrapper = SimpleNamespace(optimizer=torch.optim.SGD(masters))
    offloader = Offloader([net], SimpleNamespace(chained_optimizers=[wrapper]))
    freed = {kind: offloader.offload(kind).bytes for kind in ("params", "grads", "optimizer")}
    assert freed == {"params": 8192, "grads": 16384, "optimizer": 16384}
    offloader.restore()
    flat[1024], flat_grads[2048] = 5, 6
    assert (net[1][0], net[2].main_grad[0], masters[0][9]) == (5, 6, 9)


def test_idle_receivers_let_go_and_push_works_while_offloaded(rig):
    trainer, engine = model(SHAPES), blank(SHAPES)
    offloader = Offloader(trainer)
    peers = rig.sender(trainer), rig.receiver(engine)
    for version in (1, 3):
        step(trainer, version)
        assert set(update(*peers)[0].routes) == {"direct"}
        mapped = mapped_regions()
        step(trainer, version + 1)
        offloader.offload()
        assert mapped_regions() == mapped - 1
        assert set(update(*peers)[0].routes) == {"bucket"}
        assert holds(engine, version + 1)
        offloader.restore()


def test_a_freed_region_is_dropped_by_an_idle_receiver(rig):
    trainer = model(SHAPES)
    update(rig.sender(trainer, "direct"), rig.receiver(blank(SHAPES)))
    mapped = mapped_regions()
    trainer.clear()
    eventually(lambda: mapped_regions() == mapped - 1)


def test_a_full_disk_loses_nothing_and_can_be_retried():
    tensors = model(SHAPES)
    offloader = Offloader(tensors)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, limits[1]))
    try:
        with pytest.raises(RefitError, match=r"offloading \d+ bytes to .*: File too large"):
            offloader.offload()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert holds(tensors, 1)
    assert offloader.offload().bytes > 2 * MIB
    offloader.restore()
    assert holds(tensors, 1)


def test_the_scratch_file_is_private_and_the_folder_is_checked():
    tensors = model(SHAPES)
    with tempfile.TemporaryDirectory(prefix="scratch é ", dir="/var/tmp") as folder:
        Offloader(model(SHAPES), folder=folder).offload()
        assert os.listdir(folder) == []
    with pytest.raises(RefitError, match="No such file"):
        Offloader(tensors, folder=folder).offload()
    with pytest.raises(UsageError, match="is in memory"):
        Offloader(tensors, folder="/dev/shm").offload()
    assert holds(tensors, 1)


def test_other_tensors_in_the_same_region_are_not_taken_along():
    ours, theirs = model(SHAPES), model(SHAPES, 2)
    librefit.share([*ours.values(), *theirs.values()])
    with pytest.raises(UsageError, match="3 other tensors"):
        Offloader(ours).offload()


def test_bad_arguments_are_named():
    offloader = Offloader(model(SHAPES))
    with pytest.raises(UsageError, match="no kind 'gradients'"):
        offloader.offload("gradients")
    with pytest.raises(UsageError, match="no kind 'base'"):
        offloader.offload(unchanged="base")
    with pytest.raises(UsageError, match="expected an optimizer"):
        Offloader(model(SHAPES), "adam")


def test_memory_that_other_processes_share_stays_and_is_reported():
    tensor = torch.ones(1000).share_memory_()
    assert Offloader([tensor]).offload().stayed == 4000
    assert tensor.is_shared()
