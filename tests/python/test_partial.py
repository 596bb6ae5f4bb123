"""Partial updates, and dry runs."""

import pytest
import torch
from helpers import blank, holds, model, step, together, untouched, update
from librefit import MismatchError, Piece, Report, UsageError

SHAPES = {"base.0": (64, 64), "lora.a": (4, 64), "lora.b": (64, 4)}


def partial(sender, *receivers, only="lora.*", **options):
    pulls = (lambda each=each: each.pull(wait=30) for each in receivers)
    return together(lambda: sender.push(only=only, **options), *pulls)


def needs_full(outcomes):
    return all(
        isinstance(e, MismatchError) and "a full update is needed" in str(e) for e in outcomes
    )


def test_only_the_declared_names_move(rig, route):
    trainer, engine = model(SHAPES), blank(SHAPES)
    sender, receiver = rig.sender(trainer, route), rig.receiver(engine)
    update(sender, receiver)
    base = {"base.0": engine["base.0"]}
    for version in (2, 3):
        step(trainer, version)
        assert partial(sender, receiver)[0].bytes == 2 * 256 * 2
        assert holds(base, 1)
        assert holds({name: engine[name] for name in ("lora.a", "lora.b")}, version)
        assert receiver.version == version
    update(sender, receiver)
    assert holds(engine, 3)


def test_it_is_refused_unless_the_receiver_holds_the_very_last_push(rig):
    trainer, engine = model(SHAPES), blank(SHAPES)
    sender, receiver = rig.sender(trainer), rig.receiver(engine)
    assert needs_full(partial(sender, receiver))
    assert untouched(*engine.values())

    update(sender, receiver)
    receiver.invalidate()
    assert needs_full(partial(sender, receiver))

    update(sender, receiver)
    sender.close()
    rig.settle()
    restarted = rig.sender(trainer)
    assert needs_full(partial(restarted, receiver, version=receiver.version + 1))
    assert receiver.state == "ready"


def test_an_engine_that_missed_an_update_is_refused_and_the_other_is_not(rig):
    trainer, late = model(SHAPES), blank(SHAPES)
    sender = rig.sender(trainer, receivers=2)
    receivers = rig.receiver(blank(SHAPES), engine="a"), rig.receiver(late, engine="b")
    update(sender, *receivers)
    late["extra"] = torch.zeros(1)
    assert isinstance(together(sender.push, *(each.pull for each in receivers))[0], MismatchError)
    del late["extra"]
    _, first, second = partial(sender, *receivers)
    assert isinstance(first, Report)
    assert needs_full([second])


def test_a_pattern_must_match_something_and_the_ranks_must_agree(rig):
    senders = [rig.sender(model(SHAPES), rank=rank, world_size=2) for rank in range(2)]
    receiver = rig.receiver(blank(SHAPES))
    update(*senders, receiver)
    pushes = [lambda each=each: each.push(only=["lora.*", "lroa.*"]) for each in senders]
    assert "'lroa.*', which matches no tensor" in str(together(*pushes, receiver.pull)[0])
    errors = together(senders[0].push, lambda: senders[1].push(only="lora.*"))
    assert all("different calls" in str(error) for error in errors)
    with pytest.raises(UsageError, match="is empty"):
        senders[0].push(only=[])


def test_a_stream_may_be_partial_too(rig):
    engine, sender = blank(SHAPES), rig.sender(None)
    receiver, adapter = rig.receiver(engine), {"lora.a": (4, 64), "lora.b": (64, 4)}
    partial(sender, receiver, only=None, tensors=model(SHAPES))
    partial(sender, receiver, tensors=model(adapter, 2))
    assert holds({"base.0": engine["base.0"]}, 1)
    assert holds({name: engine[name] for name in adapter}, 2)
    assert "`only` leaves out" in str(partial(sender, receiver, tensors=model(SHAPES))[0])


def halves(tensors, rank):
    return [
        Piece(name, whole.chunk(2)[rank], shape=whole.shape, offset=(rank * len(whole) // 2, 0))
        for name, whole in tensors.items()
    ]


def test_a_plan_foretells_the_push_and_needs_no_pull(rig):
    engines = blank(SHAPES), blank(SHAPES, torch.float32)
    receivers = [
        rig.receiver(engine, engine=name) for name, engine in zip("ab", engines, strict=True)
    ]
    senders = [
        rig.sender(halves(model(SHAPES), rank), route, rank=rank, world_size=2, receivers=2)
        for rank, route in enumerate(["direct", "bucket"])
    ]
    plan, twin = together(*(sender.plan for sender in senders))
    assert plan == twin
    assert not plan.mismatches
    assert all(untouched(*engine.values()) for engine in engines)
    assert [receiver.pull(wait=0) for receiver in receivers] == [None, None]
    half = sum(tensor.nbytes for tensor in engines[0].values()) // 2
    assert [(row.engine, row.sender, row.routes) for row in plan.rows] == [
        *(("a", 0, {"direct": half}), ("a", 1, {"bucket": half})),
        *(("b", 0, {"direct": 2 * half}), ("b", 1, {"bucket": 2 * half})),
    ]
    assert "engine 'b' rank 0" in str(plan)

    reports = update(*senders, *receivers)
    assert (reports[0].version, reports[0].routes) == (1, plan.routes)
    assert reports[0].staging_bytes + reports[1].staging_bytes == plan.staging_bytes


def test_a_plan_lists_mismatches_with_hints_and_disturbs_no_waiting_pull(rig):
    trainer = model({"module.base.0": (64, 64), "lora.a": (64, 4), "lora.b": (64, 4)})
    sender, engine = rig.sender(trainer), blank(SHAPES)
    receiver = rig.receiver(lambda: engine)

    def plan_then_push():
        plan = sender.plan()
        trainer.clear()
        trainer.update(model(SHAPES))
        sender.push()
        return plan

    plan, report = together(plan_then_push, receiver.pull)
    assert "base.0 [64, 64]; the trainer's nearest is module.base.0" in plan.mismatches
    assert "lora.a: shape [64, 4] in the trainer" in str(plan)
    assert plan.bytes == 512
    assert report.version == 1


def test_a_plan_does_not_break_the_chain_of_partial_updates(rig):
    sender, receiver = rig.sender(model(SHAPES)), rig.receiver(blank(SHAPES))
    update(sender, receiver)
    sender.plan()
    assert isinstance(partial(sender, receiver)[0], Report)
