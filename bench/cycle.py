"""The whole pause between training steps: offload, refit and restore."""

from statistics import median

from bench import ranks
from bench.figures import record, record_ratio
from bench.methods import PEERS
from bench.models import TRAINING
from bench.options import Options, measure_each


def compare(options: Options) -> None:
    seconds = measure_each(("direct", *PEERS), lambda method: _measure(options, method))
    if len(seconds) > len(PEERS):
        faster = min(seconds[peer] for peer in PEERS)
        record_ratio("faster peer / librefit", faster / seconds["direct"])


def _measure(options: Options, method: str) -> float:
    offloader = "pinned-params" if method in PEERS else "librefit"
    match = ranks.Match(options, TRAINING.scaled(options.scale), method, offloader)
    with ranks.start(match) as pair:
        pair.trainer.call("add_optimizer")
        pair.trainer.call("add_offloader")
        _cycle(pair, 1)
        seconds = median(_cycle(pair, version) for version in options.versions(2))
    record(f"{offloader} with {method}", 1e3 * seconds, "ms")
    return seconds


def _cycle(pair: ranks.Pair, version: int) -> float:
    timing = pair.refit(version, "cycle")
    pair.trainer.call("check_cycle", version)
    return timing.seconds
