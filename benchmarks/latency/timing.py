"""How long a check with a load takes, beside aiconfigurator's estimate of the same loads."""

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.latency.measured import MeasuredModels, MeasuredRun
from benchmarks.report import median_s, show
from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import CheckRequest

_MODEL, _CARDS = "Qwen/Qwen3-32B", 2
_LOADS = [(1024, 128, 16), (4096, 512, 32), (1024, 1024, 128)]
_COMMAND = f"check {_MODEL} --gpu H100 --gpus {_CARDS} --input-len 1024 --output-len 128 --request-rate 5"
# Its first call loads its tables, and is not counted.
_PEER = """
import json, sys, time
from aiconfigurator.cli.api import cli_estimate
model, cards, loads = json.loads(sys.argv[1])
for isl, osl, clients in [loads[0], *loads]:
    started = time.perf_counter()
    cli_estimate(model, "h100_sxm", backend_name="vllm", isl=isl, osl=osl, batch_size=clients, tp_size=cards)
    print(time.perf_counter() - started)
"""


def show_timings(runs: Sequence[MeasuredRun], peer_python: str | None) -> None:
    times_ms = [1000 * median_s(partial(check, run.request, MeasuredModels()), 1) for run in runs if run.server]
    show("A check with its load, median of the measured runs", median(times_ms), "ms", at_most=5)
    show("  the slowest", max(times_ms), "ms")
    rates = product(((1024, 128), (4096, 512), (512, 1024)), (0.5, 1, 2, 5, 10))
    open_ms = median(_time_ms(*lengths, request_rate=rate) for lengths, rate in rates)
    show("A check with Poisson arrivals, median", open_ms, "ms", at_most=5)
    command = [str(Path(sys.executable).with_name("kvdash")), *_COMMAND.split()]
    whole_s = median_s(partial(subprocess.run, command, capture_output=True, check=True), 5)
    show("The whole kvdash check command with a load", whole_s, "s", at_most=0.3)

    own_ms = median(_time_ms(*lengths, max_concurrency=clients) for *lengths, clients in _LOADS)
    show(f"{_MODEL} on {_CARDS} H100, median of {len(_LOADS)} loads", own_ms, "ms")
    if peer_python:
        arguments = [peer_python, "-c", _PEER, json.dumps([_MODEL, _CARDS, _LOADS])]
        lines = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.split()
        peer_ms = 1000 * median(map(float, lines[-len(_LOADS) :]))
        show("  aiconfigurator on the same", peer_ms, "ms")
        show("  kvdash against it", peer_ms / own_ms, "×", at_least=2)


def _time_ms(input_len: int, output_len: int, **arrivals: float) -> float:
    load = {"input_len": input_len, "output_len": output_len, **arrivals}
    hardware = {"gpu": "H100-80GB", "count": _CARDS}
    request = CheckRequest.from_json({"model": _MODEL, "engine": "vllm", "hardware": hardware, "load": load})
    return 1000 * median_s(partial(check, request), 3)
