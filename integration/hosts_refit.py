"""Refit across hosts, which are network namespaces, through cut links and lost engines.

torchrun launches an FSDP2 trainer on two hosts, and a tensor-parallel engine on two others. After
each step the engine's weights and its answer must equal a plain PyTorch reference, bit for bit.
It needs root.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hosts_cluster import Cluster
from hosts_jobs import print_logs, wait_until
from hosts_network import Host, network

SHORT_CUT_SECONDS = 1
OVERHEAD = 0.1  # of a shard, for headers, acknowledgements and messages
LAST_RECEIVER = "receiver rank 1 of engine 'split'"


def shard_to_shard(cluster: Cluster) -> str:
    cluster.update()
    cluster.train()
    before = [host.traffic() for host in cluster.hosts]
    cluster.begin_push()
    routes = cluster.finish_push()["routes"]
    assert list(routes) == ["network"], routes
    shard, lines = routes["network"] / 2, []
    for host, earlier in zip(cluster.hosts, before, strict=True):
        received, sent = host.traffic().since(earlier)
        lines.append(f"{host.name} sent {sent / 1e6:.2f} MB and received {received / 1e6:.2f}")
        bulk, rest = (sent, received) if host in cluster.trainer.hosts else (received, sent)
        assert shard <= bulk < shard * (1 + OVERHEAD) and rest < shard * OVERHEAD, lines
    return "\n  ".join([f"a shard has {shard / 1e6:.2f} MB", *lines])


def short_cut(cluster: Cluster) -> str:
    host = cluster.engine.hosts[1]
    with cluster.midway():
        host.cut()
    time.sleep(SHORT_CUT_SECONDS)
    host.mend()
    cluster.finish_push()
    return f"the update rode out a cut of {SHORT_CUT_SECONDS} s"


def fail_by_a_cut(cluster: Cluster, host: Host, *peers: str) -> str:
    with cluster.midway():
        host.cut()
    error = cluster.check_failure(*peers)
    states = cluster.check_torn_or_intact()
    host.mend()
    return f"{error}\n  the engine's ranks were {' and '.join(states)}"


def long_cut(cluster: Cluster) -> str:
    failure = fail_by_a_cut(cluster, cluster.engine.hosts[1], LAST_RECEIVER, LAST_RECEIVER)
    cluster.update()
    return f"{failure}, and the next update repaired them"


def long_cut_of_a_trainer(cluster: Cluster) -> str:
    """The push ends at the first link that dies, so another may be found dead in the next."""
    failure = fail_by_a_cut(cluster, cluster.trainer.hosts[1], "sender rank 1", "sender rank 0")
    cluster.begin_push()
    errors = [report["error"] for report in cluster.trainer.results()]
    if any(errors):
        cluster.update()
        return f"{failure}; the next update failed with {errors}, and the one after repaired them"
    cluster.check_served(cluster.engine)
    return f"{failure}, and the next update repaired them"


def killed_engine(cluster: Cluster) -> str:
    with cluster.midway():
        cluster.engine.hosts[1].kill_processes()
    error = cluster.check_failure(LAST_RECEIVER, LAST_RECEIVER)
    cluster.engine.hosts[0].kill_processes()
    cluster.restart_engine()
    cluster.update()
    return f"{error}\n  restarted, it took the next update"


def vanished_host(cluster: Cluster) -> str:
    survivor, host = cluster.engine.hosts
    cluster.train()
    host.vanish()
    cluster.begin_push()
    error = cluster.check_failure(LAST_RECEIVER, LAST_RECEIVER)
    survivor.kill_processes()
    host.boot()
    cluster.restart_engine()
    cluster.update()
    return f"{error}\n  back again, it took the next update"


def mixed_routes(cluster: Cluster) -> str:
    cluster.trainer.call("share")
    near = cluster.start_engine("near", cluster.trainer.hosts[1:])
    wait_until(lambda: cluster.update()["receivers"] == 3, "the new engine to join")
    cluster.check_served(near)
    [routes] = (rank["routes"] for rank in near.call("status"))
    assert set(routes) == {"direct", "network"} and routes["direct"] == routes["network"], routes
    return f"an engine on {near.hosts[0].name} took {routes}, in the same update as the other"


def server_on_another_host(cluster: Cluster) -> str:
    server = cluster.start_server(cluster.engine.hosts[0])
    [url] = server.call("url")
    routes = cluster.trainer.call("refit", url, f"tcp://{cluster.hosts[0].name}:29601")[0]
    assert list(routes) == ["network"], routes
    assert server.call("weights") == cluster.whole_weights()
    return f"a Refitter drove a mock of SGLang at {url}"


SLOW = [long_cut_of_a_trainer, vanished_host, server_on_another_host]
CASES = [shard_to_shard, short_cut, long_cut, killed_engine, *SLOW, mixed_routes]


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the slowest cases")
    arguments = parser.parse_args()
    os.environ["REFIT_KEY"] = subprocess.check_output(["refit", "keygen"], text=True)
    names = ("trainer-0", "trainer-1", "engine-0", "engine-1")
    with tempfile.TemporaryDirectory() as folder, network(*names) as hosts:
        try:
            cluster = Cluster(hosts, Path(folder))
            for case in CASES:
                if not (arguments.quick and case in SLOW):
                    print(case.__name__)
                    print(" ", case(cluster))
        except Exception:
            print_logs(Path(folder))
            raise


if __name__ == "__main__":
    main()
