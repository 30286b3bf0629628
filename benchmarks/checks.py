"""How fast checks and searches are: `python -m benchmarks.checks`."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.report import median_s, show
from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.catalogue import model_names
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import COMMON_GPUS

KVDASH = str(Path(sys.executable).with_name("kvdash"))
BATCH_LINES = 5000
_CARDS = ("RTX-4090", "L40S", "A100-80GB", "H100-80GB")
_SEARCHES = (("llama-3.3-70b", 8192, 200), ("gemma-3-27b", 32768, 50), ("deepseek-v3", 32768, 500))
# In a process of its own, so that nothing is remembered from an earlier search.
_TIMED_SEARCH = """
import json, sys, time
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.plan import search
started = time.perf_counter()
search(Demand.from_json(json.loads(sys.argv[1])), Lookup())
print(time.perf_counter() - started)
"""


def _run(*arguments: str) -> str:
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if done.stderr:
        raise RuntimeError(done.stderr)
    return done.stdout


def _show_checks(engine: str) -> None:
    """Every model of the catalogue at its own limit, on four cards."""
    times_ms: dict[bool, list[float]] = {True: [], False: []}
    for model, gpu in product(model_names(), _CARDS):
        request = CheckRequest.from_json({"model": model, "engine": engine, "hardware": {"gpu": gpu}})
        with suppress(InputError):  # the engine has no kernel for that model on that card
            times_ms[check(request).verdict == "fits"].append(1000 * median_s(partial(check, request), repeats=3))
    show(f"A check that fits, {engine}, median", median(times_ms[True]), "ms", at_most=1)
    show(f"A refusal with its remedies, {engine}, median", median(times_ms[False]), "ms", at_most=1)
    show("  the slowest", max(times_ms[False]), "ms")


def _random_line(random: Random, number: int) -> str:
    request = {
        "model": random.choice(model_names()),
        "engine": random.choice(list(SIZED_ENGINES)),
        "hardware": {"gpu": random.choice(_CARDS), "count": random.choice((1, 2, 4, 8))},
        "settings": {"max_model_len": random.randrange(1024, 32768)},
    }
    return json.dumps({"id": number, "request": request}) + "\n"


def _show_batch() -> None:
    random = Random(0)
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as batch:
        batch.writelines(_random_line(random, number) for number in range(BATCH_LINES))
        batch.flush()
        started = time.perf_counter()
        answers = _run(KVDASH, "check", "--batch", batch.name)
        elapsed_s = time.perf_counter() - started
    refused = answers.count('"verdict": "refused"') / BATCH_LINES
    name = f"A batch of {BATCH_LINES:,} different checks, {refused:.0%} refused"
    show(name, BATCH_LINES / elapsed_s, "a second", at_least=2000)


def _show_searches() -> None:
    for (model, context, users), engine in product(_SEARCHES, SIZED_ENGINES):
        demand = json.dumps({"model": model, "context": context, "users": users, "engine": engine})
        elapsed_s = median(float(_run(sys.executable, "-c", _TIMED_SEARCH, demand)) for _ in range(3))
        show(f"A first search of {len(COMMON_GPUS)} cards, {model}, {engine}", elapsed_s, "s", at_most=0.3)


if __name__ == "__main__":
    for engine in SIZED_ENGINES:
        _show_checks(engine)
    cold = partial(_run, KVDASH, "check", "Qwen/Qwen3-8B", "--gpu", "L4")
    show("kvdash check from cold, both engines, with remedies", median_s(cold), "s", at_most=0.25)
    _show_batch()
    _show_searches()
