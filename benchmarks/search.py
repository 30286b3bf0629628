"""How fast a search by load is: `python -m benchmarks.search [--peer PYTHON]`."""

import argparse
import json
import subprocess
import sys
from statistics import median

from benchmarks.report import show
from kvdash_inference.hardware.catalogue import COMMON_GPUS

_PRICES = {"L40S": 1.1, "H100-80GB": 2.5, "H200": 3.6}
# The model, the lengths, the rate and both limits. aiconfigurator is asked the first.
_SEARCHES = (
    ("Qwen/Qwen3-32B", 1024, 256, 30, 500, 50),
    ("Qwen/Qwen3-8B", 1000, 200, 5, 500, 50),
    ("meta-llama/Llama-3.3-70B-Instruct", 1024, 256, 30, 500, 50),
    ("deepseek-ai/DeepSeek-R1", 2000, 500, 10, 2000, 50),
    ("Qwen/Qwen3-30B-A3B", 4000, 500, 300, 1000, 30),
)
# Each runs in a process of its own, so that nothing is remembered. The time is CPU time, without imports.
_OWN = """
import json, sys, time
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.plan import search
started = time.process_time()
search(Demand.from_json(json.loads(sys.argv[1])), Lookup()).to_json()
print(time.process_time() - started)
"""
_PEER = """
import json, sys, time
from aiconfigurator.cli.api import cli_default
model, isl, osl, _, ttft, tpot = json.loads(sys.argv[1])
started = time.process_time()
cli_default(model, 8, "h100_sxm", backend="vllm", isl=isl, osl=osl, ttft=ttft, tpot=tpot)
print(time.process_time() - started)
"""


def _time_s(python: str, program: str, asked: object) -> float:
    done = subprocess.run([python, "-c", program, json.dumps(asked)], capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has aiconfigurator, to time it too")
    peer = parser.parse_args().peer
    times_s = []
    for model, input_len, output_len, rate, ttft_ms, tpot_ms in _SEARCHES:
        load = {"input_len": input_len, "output_len": output_len, "request_rate": rate}
        demand = {"model": model, "engine": "vllm", "load": load, "ttft_ms": ttft_ms, "tpot_ms": tpot_ms}
        times_s.append(median(_time_s(sys.executable, _OWN, demand | {"prices": _PRICES}) for _ in range(3)))
        name = f"{len(COMMON_GPUS)} cards, {model.partition('/')[2]}, {rate} requests a second"
        show(name, times_s[-1], "s", at_most=1)
    if peer:
        peer_s = _time_s(peer, _PEER, _SEARCHES[0])
        show("aiconfigurator on the first, for one kind of card", peer_s, "s")
        show("  kvdash against it", peer_s / times_s[0], "×", at_least=2)


if __name__ == "__main__":
    main()
