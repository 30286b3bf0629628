"""Runs every GPU test and benchmark from a bare checkout, and writes what they print to a file.

Each is a process of its own, so one that fails or hangs costs only its own figures.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
BENCHMARKS = ("attention", "weights", "transfers", "engine", "speed", "shared_prefix", "lookup", "chats")
TESTS = "tests/ops/gpu"
COMPILES = f"{TESTS}/test_compiling.py"
MOST_TEST_PROCESSES = 12
TIME_LIMIT_S = 580


@dataclass(frozen=True)
class PartResult:
    name: str
    failure: str | None
    time_s: float
    output: str

    def __str__(self) -> str:
        return f"== {self.name}: {self.failure or 'done'} in {self.time_s:.0f} s\n{self.output.rstrip()}\n"


def run(name: str, module: list[str], **variables: str) -> PartResult:
    sources = [str(ROOT / folder) for folder in ("", "inference", "kernels")]
    variables["PYTHONPATH"] = os.pathsep.join([*sources, *filter(None, [os.environ.get("PYTHONPATH")])])
    started_s = time.monotonic()
    try:
        ended = subprocess.run(
            [sys.executable, "-u", "-m", *module],
            cwd=ROOT,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIME_LIMIT_S,
        )
        failure = f"FAILED with exit {ended.returncode}" if ended.returncode else None
        output = ended.stdout
    except subprocess.TimeoutExpired as expired:
        failure, output = "OUT OF TIME", expired.stdout or b""
    return PartResult(name, failure, time.monotonic() - started_s, output.decode(errors="replace"))


def run_tests() -> Iterator[PartResult]:
    """Side by side, because most of their time goes to the compiler, which uses one core."""

    def pytest(name: str, arguments: list[str]) -> PartResult:
        # The project's settings name plugins that are not loaded here.
        module = ["pytest", "-q", "--tb=short", "-W", "ignore::pytest.PytestConfigWarning", *arguments]
        return run(name, module, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", OMP_NUM_THREADS="1")

    listing = pytest("collecting tests", ["--collect-only", TESTS, "--ignore", COMPILES])
    if listing.failure:
        yield listing
    tests = [line for line in listing.output.splitlines() if line.startswith(TESTS) and "::" in line]
    count = min(MOST_TEST_PROCESSES, len(os.sched_getaffinity(0)), len(tests))
    shares = {f"tests, {index + 1} of {count}": tests[index::count] for index in range(count)}
    shares["ahead-of-time compiles"] = [COMPILES]
    with ThreadPoolExecutor(len(shares)) as threads:
        yield from threads.map(pytest, shares, shares.values())


def run_parts(names: Collection[str]) -> Iterator[PartResult]:
    yield (machine := run("machine", ["benchmarks.gpu.device"]))
    if machine.failure:
        return
    if "tests" in names:
        yield from run_tests()
    for name in filter(names.__contains__, BENCHMARKS):
        yield run(name, [f"benchmarks.gpu.{name}"])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add, parts = parser.add_argument, ("tests", *BENCHMARKS)
    add("--only", nargs="+", choices=parts, default=parts)
    add("--out", type=argparse.FileType("w", encoding="utf-8"), default="gpu-results.txt")
    add("--toy", action="store_true", help="without a GPU: tiny sizes in Triton's interpreter")
    add("--model", type=Path, help="a real chat model's folder, for the lookup part")
    options = parser.parse_args()
    if options.model:
        os.environ["KVDASH_BENCHMARK_MODEL"] = str(options.model.resolve())
    os.environ.update(TRITON_INTERPRET=str(int(options.toy)), HF_HUB_OFFLINE="1")
    failed = []
    for result in run_parts(options.only):
        for file in (sys.stdout, options.out):
            print(result, file=file, flush=True)
        failed += [result.name] if result.failure else []
    print(f"Written to {options.out.name}. Failed: {'; '.join(failed) or 'nothing'}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
