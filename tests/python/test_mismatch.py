"""An update that would leave the engine wrong is refused, by name, before any write."""

import pytest
import torch
from helpers import blank, exact, holds, model, poisoned, refused, step, untouched, update, values
from librefit import Piece, UsageError

FP8 = torch.float8_e4m3fn


def test_stacked_experts_need_a_mapping(rig, route):
    stacked = values("experts", (4, 64, 32))
    names = [f"experts.{e}.{part}" for e in range(4) for part in ("gate", "up")]
    engine = blank(dict.fromkeys(names, (32, 32)))
    receiver = rig.receiver(engine)
    with rig.sender({"experts.gate_up": stacked}, route) as sender:
        text = refused(sender, receiver)
    assert all(name in text for name in ["experts.gate_up", *names])
    assert untouched(*engine.values())
    assert receiver.state == "empty"

    views = dict(zip(names, stacked.view(8, 32, 32), strict=True))
    update(rig.sender(views), receiver)
    assert all(exact(engine[name], views[name]) for name in names)


def test_an_update_that_leaves_out_the_adapter_fails(rig):
    shapes = {"base": (64, 64), "lora_A": (4, 64), "lora_B": (64, 4)}
    trainer, engine = model(shapes), blank(shapes)
    sender, receiver = rig.sender(trainer), rig.receiver(engine)
    update(sender, receiver)
    adapter = {name: trainer.pop(name) for name in ("lora_A", "lora_B")}
    step(trainer, 2)
    text = refused(sender, receiver)
    assert all(name in text for name in adapter)
    assert (receiver.state, receiver.version) == ("ready", 1)
    assert holds(engine, 1)

    trainer.update(adapter)
    step(trainer, 2)
    assert update(sender, receiver)[0].version == 2
    assert holds(engine, 2)


def test_one_error_lists_every_kind_of_mismatch(rig):
    trainer = {
        "q.base_layer.weight": values("q", (8, 8), dtype=torch.float32),
        "q.lora_A.weight": values("a", (2, 8), dtype=torch.float32),
        "steps": values("steps", (3,), dtype=torch.int64),
        "quantised": values("w", (8, 8)),
        "square": values("s", (4, 64, 32)),
        "fine": values("fine", (5,)),
    }
    engine = blank({"q.weight": (8, 8), "square": (4, 2, 64, 16), "fine": (5,)})
    engine |= {"steps": poisoned((3,), torch.int32), "quantised": poisoned((8, 8), FP8)}
    text = refused(rig.sender(trainer), rig.receiver(engine))
    for expected in (
        *("q.base_layer.weight", "q.lora_A.weight", "q.weight"),
        "steps: i64 in the trainer is not cast to i32",
        "quantised: bf16 in the trainer is not cast to f8_e4m3",
        "square: shape [4, 64, 32] in the trainer, [4, 2, 64, 16] in the engine",
    ):
        assert expected in text
    assert "fine" not in text
    assert untouched(*engine.values())


def test_a_flood_of_one_kind_does_not_hide_the_others(rig):
    trainer = model({f"model.theirs.{i}.weight": (1,) for i in range(2000)})
    engine = blank({f"ours.{i}.weight": (1,) for i in range(2000)})
    text = refused(rig.sender(trainer), rig.receiver(engine))
    assert "model.theirs.0.weight" in text
    assert "ours.0.weight" in text
    assert text.count("and about 1") == 2
    assert text.endswith("patterns.")


def test_fp8_weights_need_their_scales(rig, route):
    weight, scale = values("w", (300, 260), dtype=FP8), values("s", (3, 3), dtype=torch.float32)
    engine = {"w": poisoned((300, 260), FP8), "w_scale": poisoned((3, 3), torch.float32)}
    trainer = {"w": weight}
    sender, receiver = rig.sender(trainer, route, bucket_bytes=16384), rig.receiver(engine)
    assert "w_scale" in refused(sender, receiver)
    assert untouched(*engine.values())
    trainer["w_scale"] = scale
    update(sender, receiver)
    assert exact(engine["w"], weight)
    assert exact(engine["w_scale"], scale)


def test_going_back_to_old_weights_is_a_real_update(rig, route):
    trainer, engine = model({"w": (64, 64)}), blank({"w": (64, 64)})
    peers = rig.sender(trainer, route), rig.receiver(engine)
    for version in (1, 2, 1):
        step(trainer, version)
        assert not holds(engine, version)
        update(*peers)
        assert holds(engine, version)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_draft_model_is_updated_unless_declared_frozen(rig, frozen):
    trainer = model({"embed": (128, 32), "draft.w": (32, 32)})
    main, draft, own = poisoned((128, 32)), poisoned((128, 32)), poisoned((32, 32))
    pieces = [Piece("embed", main), Piece("embed", draft), Piece("draft.w", own)]
    update(rig.sender(trainer), rig.receiver(pieces, skip=["draft.*"] if frozen else []))
    assert exact(main, trainer["embed"])
    assert exact(draft, trainer["embed"])
    assert untouched(own) if frozen else exact(own, trainer["draft.w"])


@pytest.mark.parametrize("side", ["sender", "receiver"])
def test_either_side_may_declare_a_skip(rig, side):
    trainer = model({"w": (4,), "value_head.w": (4,), "odd": (3,)})
    engine = blank({"w": (4,), "rotary": (4,), "odd": (5,)})
    skip = {side: ["value_head.*", "rotary", "odd"]}
    update(
        rig.sender(trainer, skip=skip.get("sender")),
        rig.receiver(engine, skip=skip.get("receiver")),
    )
    assert exact(engine["w"], trainer["w"])
    assert untouched(engine["rotary"], engine["odd"])


def tied_engine():
    embedding = poisoned((1030, 64))
    return {"embed": embedding, "head": embedding, "mtp.lm_head": poisoned((1030, 64))}


@pytest.mark.parametrize("sent", [["embed"], ["head"], ["embed", "head"]])
def test_tied_names_count_as_one(rig, route, sent):
    embedding, other = values("embed", (1030, 64)), values("mtp", (1030, 64))
    engine = tied_engine()
    trainer = {**dict.fromkeys(sent, embedding), "mtp.lm_head": other}
    report = update(rig.sender(trainer, route, bucket_bytes=50000), rig.receiver(engine))[0]
    assert exact(engine["head"], embedding)
    assert exact(engine["mtp.lm_head"], other)
    assert report.bytes == 2 * embedding.nbytes


@pytest.mark.parametrize("held", [["embed"], ["head"], ["embed", "head"]])
def test_a_tie_in_the_trainer_serves_any_of_its_names(rig, held):
    embedding = values("embed", (1030, 64))
    engine = blank(dict.fromkeys(held, (1030, 64)))
    update(rig.sender({"embed": embedding, "head": embedding}), rig.receiver(engine))
    assert all(exact(tensor, embedding) for tensor in engine.values())


def test_untied_sources_for_one_memory_are_compared_on_every_update(rig, route):
    embedding = values("embed", (1030, 64))
    head = embedding.float().t().contiguous().t()
    first = {"embed": embedding, "mtp.lm_head": values("mtp", (1030, 64))}
    halves = [
        Piece("head", head[:, at : at + 32], shape=(1030, 64), offset=(0, at)) for at in (0, 32)
    ]
    engine = tied_engine()
    peers = rig.ranks([first, halves[:1], halves[1:]], [engine], route)
    update(*peers)
    assert exact(engine["embed"], embedding)

    engine["embed"].copy_(poisoned((1030, 64)))
    head[1029, 63] += 1
    assert "embed and head are tied in the engine, but differ" in refused(*peers)
    assert untouched(engine["embed"])


def test_a_tie_on_only_one_shard_is_compared(rig):
    whole = values("embed", (4, 8))
    top, bottom = whole[:2], whole[2:]

    def shard(offset, embed, head):
        views = {"embed": embed, "head": head}
        return [Piece(n, view, shape=(4, 8), offset=(offset, 0)) for n, view in views.items()]

    memory = poisoned((4, 8))
    trainer = [shard(0, top, top), shard(2, bottom, bottom + 1)]
    assert "differ" in refused(*rig.ranks(trainer, [{"embed": memory, "head": memory}]))


def test_an_engine_that_holds_only_part_of_a_source_is_refused(rig):
    def same_half():
        return [Piece("w", poisoned((4, 8)), shape=(8, 8), offset=(0, 0))]

    text = refused(*rig.ranks([model({"w": (8, 8)})], [same_half(), same_half()]))
    assert "w: the engine's ranks hold only part of [0:8, 0:8]" in text


def test_no_rank_writes_until_all_have_validated(rig, route):
    shapes = {"w": (8, 8)}
    good, bad = blank(shapes), blank(shapes)
    peers = rig.ranks([model(shapes)], [good, bad], route)
    update(*peers)
    good["w"].copy_(poisoned((8, 8)))
    bad["extra"] = poisoned((1,))
    assert "extra" in refused(*peers)
    assert untouched(good["w"])
    assert [peer.version for peer in peers[1:]] == [1, 1]


def test_destinations_that_overlap_are_refused(rig):
    fused = poisoned((12, 4))
    with pytest.raises(UsageError, match=r"'qkv'.* and 'k'.* overlap"):
        rig.receiver({"qkv": fused, "k": fused[4:8]})
    with pytest.raises(UsageError, match="share memory"):
        rig.receiver({"w": fused[0].expand(3, 4)})
