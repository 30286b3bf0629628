"""A 100 MB log through `kvdash doctor` and through the REST API: seconds, and the memory that it takes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from benchmarks.report import median_s, show

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support.server import KVDASH, running  # noqa: E402

LOG_BYTES = 100 * 10**6
START = (TESTS / "fixtures" / "logs" / "vllm-too-small.log").read_text()
TRAFFIC = (
    '(APIServer pid=5) INFO:     10.0.0.7:{n} - "POST /v1/chat/completions HTTP/1.1" 200 OK\n'
    "(APIServer pid=5) INFO 03-01 09:00:00 [loggers.py:259] Engine 000: Avg prompt throughput: {n}.0 tokens/s\n"
)
SHAPES = {"traffic, then a failed start": TRAFFIC, "a crash loop": START, "one line": "step {n} done "}


def write_log(path: Path, filler: str) -> None:
    with path.open("w") as log:
        written = 0
        for n in count():
            written += log.write(filler.replace("{n}", str(n)))
            if written >= LOG_BYTES:
                break
        log.write(START)


def verify(answer: dict) -> None:
    assert (answer["cause"], answer["reported"]["longest_model_len"]) == ("kv_cache_too_small", 26608), answer


def time_command(name: str, path: Path) -> None:
    started = time.perf_counter()
    with subprocess.Popen([KVDASH, "doctor", path, "--json"], stdout=subprocess.PIPE) as process:
        assert process.stdout
        verify(json.load(process.stdout))
        usage = os.wait4(process.pid, 0)[2]
    show(f"kvdash doctor, 100 MB: {name}", time.perf_counter() - started, "s", at_most=10)
    show("  its CPU time", usage.ru_utime + usage.ru_stime, "s")
    show("  its peak memory", usage.ru_maxrss / 1024, "MiB")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def time_api(home: Path, path: Path) -> None:
    with running(home, "web") as server, server.client("operator") as client:
        small_s = median_s(lambda: verify(client.post("/api/v1/diagnoses", json={"log": START}).json()))
        show("POST /api/v1/diagnoses, one failed start", 1000 * small_s, "ms", at_most=100)
        before_mib = peak_mib(server.process.pid)
        for name in ("body", "file"):
            with path.open("rb") as log:
                started = time.perf_counter()
                sent = {"content": log} if name == "body" else {"files": {"log": log}}
                verify(client.post("/api/v1/diagnoses", **sent).json())
            show(f"POST /api/v1/diagnoses, 100 MB as a {name}", time.perf_counter() - started, "s", at_most=10)
        show("  growth of the server's peak memory", peak_mib(server.process.pid) - before_mib, "MiB")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vllm.log"
        for name, filler in reversed(SHAPES.items()):
            write_log(path, filler)
            time_command(name, path)
        time_api(Path(folder) / "home", path)


if __name__ == "__main__":
    main()
