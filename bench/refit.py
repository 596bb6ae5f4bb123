"""Refit by each method, beside a plain copy of as many bytes."""

from statistics import median
from typing import NamedTuple

from bench import ranks
from bench.figures import record, record_ratio
from bench.methods import METHODS, PEERS
from bench.models import WORKLOADS, Workload
from bench.options import Options, measure_each


class Result(NamedTuple):
    seconds: float
    copy_rate: float
    """Sampled between this method's updates, since a shared machine's rate drifts."""


def compare(options: Options, name: str) -> None:
    workload = WORKLOADS[name].scaled(options.scale)
    record("delivered", workload.elements * workload.engine_dtype.itemsize / 1e9, "GB")
    results = measure_each(METHODS, lambda method: _measure(options, workload, method))
    if results:
        rate = median(result.copy_rate for result in results.values())
        record("copy, read plus written", rate / 1e9, "GB/s")
        record("copy limit", 1e3 * workload.traffic / rate, "ms")
    if {"direct", *PEERS} <= results.keys():
        faster = min(results[peer].seconds for peer in PEERS)
        record_ratio("faster peer / direct", faster / results["direct"].seconds)


def _measure(options: Options, workload: Workload, method: str) -> Result:
    with ranks.start(ranks.Match(options, workload, method)) as pair:
        first = pair.refit(1)
        rounds = [(pair.refit(v), pair.engine.call("copy_rate")) for v in options.versions(2)]
    timings, rates = zip(*rounds, strict=True)
    result = Result(median(timing.seconds for timing in timings), median(rates))
    record(method, 1e3 * result.seconds, "ms")
    if method == "direct":
        record("direct, first update", 1e3 * first.seconds, "ms")
    elif staging := max(timing.staging_bytes for timing in timings):
        record(f"{method} staging", staging / 2**20, "MiB")
    if method in ("direct", "bucket", "stream"):
        record_ratio(f"{method} / copy limit", result.seconds * result.copy_rate / workload.traffic)
    return result


def remap(options: Options) -> None:
    """Time the direct route when an offload has made the engine drop its mappings."""
    workload = WORKLOADS["llama-bf16"].scaled(options.scale)
    with ranks.start(ranks.Match(options, workload, "direct")) as pair:
        pair.trainer.call("add_offloader")
        pair.refit(1)
        afresh, steady = [], []
        for turn in options.versions(1):
            pair.trainer.call("offload_and_restore")
            afresh.append(pair.refit(2 * turn).seconds)
            steady.append(pair.refit(2 * turn + 1).seconds)
    record("direct, mapped afresh", 1e3 * median(afresh), "ms")
    record("direct, steady", 1e3 * median(steady), "ms")
