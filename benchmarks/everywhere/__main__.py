"""`python -m benchmarks.everywhere`. Nothing in it leaves loopback."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import ThreadingHTTPServer
from pathlib import Path

import psutil
from django.test.utils import setup_test_environment

from benchmarks.everywhere.timing import Timings
from benchmarks.report import show
from kvdash.cli._django import start_django
from support.server import Server, running
from support.watched import stand_in

SETTLING_S = 2


@contextmanager
def timed_start(home: Path, name: str) -> Iterator[Server]:
    started = time.perf_counter()
    with running(home) as server:
        show(f"kvdash up is ready, {name}", time.perf_counter() - started, "s", at_most=3)
        yield server


def memory_mb(server: Server) -> float:
    process = psutil.Process(server.process.pid)
    return sum(each.memory_info().rss for each in (process, *process.children(recursive=True))) / 1e6


def measure(size: str, home: Path, other: ThreadingHTTPServer, options: argparse.Namespace) -> None:
    """`other` stands in for every engine, watched server and webhook."""
    os.environ.update(
        KVDASH_HOME=str(home), DATABASE_URL="", REDIS_URL="", KVDASH_LOG_LEVEL="error", HF_HUB_OFFLINE="1"
    )
    with timed_start(home / "empty", "at its first start"):
        pass
    start_django()
    setup_test_environment()
    from benchmarks.everywhere.changing import TRACE
    from benchmarks.everywhere.commands import time_commands
    from benchmarks.everywhere.filling import SIZES, fill
    from benchmarks.everywhere.visiting import cpu_time_s, visit

    print(f"\n{size}: {SIZES[size]}", flush=True)
    other.answers["/trace"] = TRACE
    fill(SIZES[size], other.url)
    timings = Timings()
    with timed_start(home, f"on the {size} installation") as server:
        time.sleep(SETTLING_S)
        show("Its memory", memory_mb(server), "MB", at_most=200)
        if options.cpu_time:
            timings.clock = partial(cpu_time_s, server)
        visit(timings, server, other.url, options.only or "")
        show("Its memory after all that", memory_mb(server), "MB")
        if not options.only:
            time_commands(timings, home, other.url)
    timings.summarise()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=("small", "large"), help="by default both")
    parser.add_argument("--only", metavar="PATH", help="only the routes that begin so, and no command")
    parser.add_argument("--cpu-time", action="store_true", help="the server's CPU time for requests, on a busy machine")
    options = parser.parse_args()
    if options.size:
        with tempfile.TemporaryDirectory() as home, stand_in() as server:
            measure(options.size, Path(home), server, options)
        return
    # Django can be set up only once in a process.
    for size in ("small", "large"):
        subprocess.run([sys.executable, "-m", __package__, "--size", size, *sys.argv[1:]], check=True)


if __name__ == "__main__":
    main()
