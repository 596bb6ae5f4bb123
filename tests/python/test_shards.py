"""Shards, padding and fused layouts, as real trainers and engines have them."""

import pytest
import torch
from helpers import exact, poisoned, refused, untouched, update, values
from librefit import Piece, share


def rows(name, whole, start, stop):
    offset = (start,) + (0,) * (whole.ndim - 1)
    return Piece(name, whole[start:stop].clone(), shape=whole.shape, offset=offset)


def test_a_shard_sent_as_if_it_were_whole_is_refused(rig):
    whole, engine = values("expert", (512, 32)), poisoned((512, 32))
    trainer = [{"expert": half.clone()} for half in whole.chunk(2)]
    text = refused(*rig.ranks(trainer, [{"expert": engine}]))
    assert "[256, 32]" in text
    assert "[512, 32]" in text
    assert untouched(engine)


def test_expert_and_tensor_parallel_to_tensor_parallel(rig, route):
    experts = [values(f"e{e}", (512, 32)) for e in range(2)]
    trainer = [[rows(f"e{e}", experts[e], at, at + 256)] for e in range(2) for at in (0, 256)]
    stacked = [poisoned((2, 512, 16)) for _ in range(2)]
    engine = [
        [Piece(f"e{e}", local[e], shape=(512, 32), offset=(0, 16 * rank)) for e in range(2)]
        for rank, local in enumerate(stacked)
    ]
    update(*rig.ranks(trainer, engine, route))
    assert exact(torch.cat(stacked, dim=2), torch.stack(experts))


@pytest.mark.parametrize("cuts", [(0, 3, 6, 9, 10), (0, 1, 2, 2, 2), (0, 3, 5, 8, 10)])
def test_uneven_and_empty_shards(rig, route, cuts):
    whole, engine = values("w", (cuts[-1], 7)), poisoned((cuts[-1], 7))
    trainer = [[rows("w", whole, *cuts[rank : rank + 2])] for rank in range(4)]
    update(*rig.ranks(trainer, [{"w": engine}], route))
    assert exact(engine, whole)


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ([(0, 4), (5, 10)], "a gap of 7 elements"),
        ([(0, 6), (4, 10)], "[0:6, 0:7] on sender rank 0 overlaps [4:10, 0:7] on sender rank 1"),
        ([(0, 5), (0, 5)], "a gap of 35 elements"),
        ([(0, 5), (3, 8)], "overlaps"),  # the sizes add up all the same
    ],
)
def test_gaps_and_overlaps_are_refused(rig, bounds, cause):
    whole, engine = values("w", (10, 7)), poisoned((10, 7))
    assert cause in refused(*rig.ranks([[rows("w", whole, *b)] for b in bounds], [{"w": engine}]))
    assert untouched(engine)


def test_senders_that_disagree_on_a_shape_are_refused(rig):
    trainer = [[rows("w", values("w", (size, 7)), at, at + 3)] for size, at in ((6, 0), (8, 3))]
    text = refused(*rig.ranks(trainer, [{"w": poisoned((6, 7))}]))
    assert "[6, 7] on sender rank 0, but bf16 [8, 7] on sender rank 1" in text


def vocabulary_pieces(shards, declared):
    size = len(shards[0])
    starts = [min(rank * size, declared) for rank in range(len(shards))]
    return [
        [Piece("embed", shard[: declared - start], shape=(declared, 16), offset=(start, 0))]
        for shard, start in zip(shards, starts, strict=True)
    ]


@pytest.mark.parametrize("declared", [True, False])
def test_vocabulary_padding(rig, route, declared):
    real = values("embed", (1030, 16))
    padded = torch.cat([real, real.new_full((1536 - 1030, 16), torch.nan)])
    engine = torch.zeros(1088, 16, dtype=torch.bfloat16)
    trainer = vocabulary_pieces(padded.chunk(4), 1030 if declared else 1536)
    peers = rig.ranks(trainer, vocabulary_pieces(engine.chunk(2), 1030), route)
    if declared:
        update(*peers)
        assert exact(engine[:1030], real)
    else:
        assert "[1536, 16] in the trainer, [1030, 16] in the engine" in refused(*peers)
    assert not engine[1030 if declared else 0 :].any()


@pytest.mark.parametrize("width", [32, 48])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_gate_and_up_in_every_packing(rig, route, width, interleaved, transposed):
    count = 4 * width * 32
    gate, up = torch.arange(2.0 * count).view(2, 4, width, 32)
    stored = poisoned((4, 32, 2 * width) if transposed else (4, 2 * width, 32), torch.float32)
    fused = stored.mT if transposed else stored
    halves = (fused[:, 0::2], fused[:, 1::2]) if interleaved else fused.chunk(2, dim=1)
    engine = dict(zip(("gate", "up"), halves, strict=True))
    update(rig.sender({"gate": gate, "up": up}, route), rig.receiver(engine))
    expected = torch.stack([gate, up], dim=2 if interleaved else 1).view(4, 2 * width, 32)
    assert exact(stored, expected.mT if transposed else expected)


def test_fused_qkv_with_repeated_kv_heads(rig, route):
    head, hidden = 16, 24
    whole = {name: values(name, (n * head, hidden)) for name, n in (("q", 8), ("k", 2), ("v", 2))}
    locals_ = [poisoned((4 * head, hidden)) for _ in range(4)]
    engine = []
    for rank, local in enumerate(locals_):
        starts = (2 * rank * head, rank // 2 * head, rank // 2 * head)
        views = local.split([2 * head, head, head])
        engine.append(
            [
                Piece(name, view, shape=whole[name].shape, offset=(start, 0))
                for name, view, start in zip(whole, views, starts, strict=True)
            ]
        )
    update(*rig.ranks([whole], engine, route))
    for rank, local in enumerate(locals_):
        parts = whole["q"].chunk(4)[rank], *(whole[n].chunk(2)[rank // 2] for n in "kv")
        assert exact(local, torch.cat(parts))


def test_replicas_share_the_load_and_a_direct_one_wins(rig):
    names = [f"w{i}" for i in range(8)]
    trainer = [{name: values(name, (64, 64)) for name in names} for _ in range(2)]
    peers = rig.ranks(trainer, [{name: poisoned((64, 64)) for name in names}])
    first, second, _ = update(*peers)
    assert first.staging_bytes == second.staging_bytes > 0

    share(trainer[1])
    assert set(update(*peers)[0].routes) == {"direct"}
