"""Refit of a large model by each method, one rank a side, beside a plain copy of as many bytes."""

from functools import partial
from statistics import median

from bench import limits, race, teams
from bench.figures import record, record_ratio
from bench.methods import PEERS
from bench.options import Options, measure_each
from bench.workloads import WORKLOADS, Workload

OURS = ("direct", "bucket", "stream")


def compare(options: Options, name: str) -> None:
    workload = WORKLOADS[name].scaled(options.scale)
    record("delivered", workload.destination_bytes / 1e9, "GB")
    results = measure_each((*OURS, *PEERS, "packed-kept"), partial(_measure, options, workload))
    if results:
        limit = median(sample for result in results.values() for sample in result.limits)
        record("copy, read plus written", workload.traffic / limit / 1e9, "GB/s")
        record("copy limit", 1e3 * limit, "ms")
    if {"direct", *PEERS} <= results.keys():
        faster = min(results[peer].seconds for peer in PEERS)
        record_ratio("faster peer / direct", faster / results["direct"].seconds)


def _measure(options: Options, workload: Workload, method: str) -> race.Record:
    """Each method races alone, since there is no room for a second copy of the trainer."""
    limit = limits.copy(options, workload)
    with teams.in_python(options, workload, [method]) as team:
        result = race.run(options, {method: partial(team.refit, method)}, limit)[method]
    record(method, 1e3 * result.seconds, "ms")
    if method == "direct":
        record("direct, first update", 1e3 * result.first.seconds, "ms")
    elif result.staging_bytes:
        record(f"{method} staging", result.staging_bytes / 2**20, "MiB")
    if method in OURS:
        record_ratio(f"{method} / copy limit", result.over_limit)
    return result


def remap(options: Options) -> None:
    """Time the direct route when an offload has made the engine drop its mappings."""
    workload = WORKLOADS["llama-bf16"].scaled(options.scale)
    with teams.in_python(options, workload, ["direct"]) as team:
        (trainer,) = team.trainers
        trainer.call("add_offloader", "librefit", options.folder, False)
        team.refit("direct", 1)
        afresh, steady = [], []
        for turn in options.versions(1):
            trainer.call("offload_and_restore")
            afresh.append(team.refit("direct", 2 * turn).seconds)
            steady.append(team.refit("direct", 2 * turn + 1).seconds)
    record("direct, mapped afresh", 1e3 * median(afresh), "ms")
    record("direct, steady", 1e3 * median(steady), "ms")
