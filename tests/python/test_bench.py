"""The benchmark's table, on tiny rows. No time is judged here."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]


def table(folder, *arguments):
    command = [sys.executable, "-m", "bench", "table", "--quick", "--out", folder, *arguments]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (folder / "results.json").exists(), process.stderr
    return process.returncode, json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bench")


@pytest.fixture(scope="module")
def results(folder):
    status, results = table(folder)
    assert [row["status"] for row in results["rows"] if "failed" in row["status"]] == []
    assert status == 0
    return results


@pytest.fixture(scope="module")
def rows(results):
    return {row["name"]: row for row in results["rows"]}


def test_only_the_row_for_gpus_is_skipped(rows):
    skipped = {name: row["status"] for name, row in rows.items() if row["status"] != "ok"}
    expected = {"nccl-2to2": "skipped: needs GPUs"} if torch.cuda.device_count() < 2 else {}
    assert skipped == expected


def test_results_say_where_they_were_taken(results):
    assert results["hardware"]["cores"] >= 1
    assert results["versions"]["torch"] == torch.__version__
    assert not results["full_size"]


def test_every_method_has_a_time_and_a_ratio(rows):
    for row in rows.values():
        for method in row["methods"].values():
            assert 0 < method["ms"]["min"] <= method["ms"]["median"] <= method["ms"]["max"]
            assert method["over_limit"] > 0
            assert row["limit"]["ms"]["median"] > 0


@pytest.mark.parametrize(
    ("name", "method", "route"),
    [
        ("ranks-8to8", "direct", "direct"),
        ("moe-2to2", "bucket", "bucket"),
        ("latency", "c-direct", "direct"),
        ("latency", "c-bucket", "bucket"),
        ("network-2to2", "network", "network"),
    ],
)
def test_a_route_carries_the_whole_destination(rows, name, method, route):
    assert rows[name]["methods"][method]["routes"] == {route: rows[name]["destination_bytes"]}


@pytest.mark.parametrize("method", ["direct", "c-direct"])
def test_phases_are_kept(rows, method):
    assert rows["latency"]["methods"][method]["phases"]["transfer"] > 0


def test_only_the_direct_route_is_held_to_mapped(rows):
    methods = rows["dense-2to2"]["methods"]
    direct, bucket = methods["direct"], methods["bucket"]
    assert direct["speedups"].keys() == {"mapped", "snapshot", "gather"}
    assert bucket["speedups"].keys() == {"snapshot", "gather"}
    assert direct["speedup"] == min(direct["speedups"].values())
    # With one round, the median ratio is the ratio of the times.
    peer = methods[direct["fastest_peer"]]
    assert direct["speedup"] == pytest.approx(peer["ms"]["median"] / direct["ms"]["median"])


@pytest.mark.parametrize(
    ("name", "method", "targets"),
    [
        ("dense-1to1", "direct", {"limit": "<= 1.1", "peer": ">= 1"}),
        ("dense-1to1", "bucket", {"peer": ">= 1"}),
        ("cast-f64-bf16", "direct", {"limit": "<= 1.5", "peer": ">= 1"}),
        ("transposed", "direct", {"limit": "<= 2.5", "peer": ">= 1"}),
        ("network-1to1", "network", {"limit": "<= 1.25", "peer": ">= 1"}),
        ("latency", "c-direct", {"peer": ">= 1", "ms": "< 0.5", "idle": "< 1"}),
    ],
)
def test_targets(rows, name, method, targets):
    assert {t["name"]: t["target"] for t in rows[name]["methods"][method]["targets"]} == targets


def test_the_worst_rows_are_ranked(results, rows):
    ratios = [each["over_limit"] for each in results["worst"]]
    assert len(ratios) == 5
    assert ratios == sorted(ratios, reverse=True)
    assert ratios[0] >= rows["dense-1to1"]["methods"]["direct"]["over_limit"]


def test_the_page_and_the_chart(rows, folder):
    page = (folder / "results.md").read_text()
    assert all(f"\n| {name} |" in page for name in rows)
    words = set(ElementTree.parse(folder / "bench.svg").getroot().itertext())
    assert {"dense-1to1", "dense-2to2", "moe-2to2"} <= words


def test_one_wrong_bit_fails_a_row(tmp_path):
    names = ["latency", "transposed", "ranks-2to2", "offload"]
    methods = ["c-direct", "bucket", "offload"]
    status, results = table(tmp_path, "--corrupt", "--rows", *names, "--methods", *methods)
    assert status == 1
    assert [row["name"] for row in results["rows"]] == names
    assert all("does not hold" in row["status"] for row in results["rows"])
    assert results["rows"][0]["status"].startswith("failed: driver")
