"""From a fault until an engine is being started in place of the lost one. The model's load comes on top."""

import os
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.report import show
from support.cluster import HOSTS, Cluster, running_cluster
from support.flows import ROOMY, deploy, read_until, serving


def time_recovery(cluster: Cluster, path: str, name: str, fault: Callable[[str, int], object]) -> None:
    [replica] = serving(cluster.client, path)
    # A host takes over from a silent one only once it, and the database, have been up for a while.
    time.sleep(16)
    started = time.monotonic()
    fault(replica["host"], replica["pid"])
    read_until(cluster.client, path, lambda found: any(each["state"] == "starting" for each in found["replicas"]))
    show(name, time.monotonic() - started, "s", at_most=10)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, running_cluster(Path(folder)) as cluster:
        path = deploy(cluster.client, "tiny", cluster.model, ROOMY)
        time_recovery(cluster, path, "A killed engine", lambda _, pid: os.kill(pid, signal.SIGKILL))
        time_recovery(cluster, path, "A killed worker, whose replica moves", lambda host, _: cluster.kill(host))
        cluster.start(*HOSTS)
        for name in HOSTS:
            cluster.host(name)
        cluster.stop("redis")
        time_recovery(cluster, path, "The same while Redis is away", lambda host, _: cluster.kill(host))


if __name__ == "__main__":
    main()
