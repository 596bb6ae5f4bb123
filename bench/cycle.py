"""The whole pause between training steps: offload, refit and restore."""

from statistics import median

from bench import teams
from bench.figures import record, record_ratio
from bench.methods import PEERS
from bench.options import Options, measure_each
from bench.workloads import TRAINING


def compare(options: Options) -> None:
    seconds = measure_each(("direct", *PEERS), lambda method: _measure(options, method))
    if len(seconds) > len(PEERS):
        faster = min(seconds[peer] for peer in PEERS)
        record_ratio("faster peer / librefit", faster / seconds["direct"])


def _measure(options: Options, method: str) -> float:
    offloader = "pinned-params" if method in PEERS else "librefit"
    with teams.in_python(options, TRAINING.scaled(options.scale), [method]) as team:
        team.trainers[0].call("add_offloader", offloader, options.folder, True)
        _cycle(team, method, 1)
        seconds = median(_cycle(team, method, version) for version in options.versions(2))
    record(f"{offloader} with {method}", 1e3 * seconds, "ms")
    return seconds


def _cycle(team: teams.Team, method: str, version: int) -> float:
    lap = team.refit(method, version, "cycle")
    team.trainers[0].call("check_cycle")
    return lap.seconds
