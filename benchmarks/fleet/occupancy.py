"""What it costs an engine to count its blocks at each step and to report them to a supervisor through a pipe.

SmolLM2 decodes one stream, where a step is shortest. Rounds with and without take turns, and are compared in pairs.
"""

import json
import statistics
import subprocess
import time

from benchmarks.report import median_s, show
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engine.download import fetch_model
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.process import reporting_occupancy
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.engine.step_loop import StepLoop
from support.flows import SMOLLM

PAIRS = 30
PROMPT = list(range(1, 9))
PARAMS = SamplingParams(max_tokens=48, temperature=0)


def silent_s(engine: Engine) -> float:
    started = time.perf_counter()
    engine.generate([PROMPT], PARAMS)
    return time.perf_counter() - started


def reporting_s(engine: Engine, supervisor: subprocess.Popen[bytes]) -> float:
    started, loop = time.perf_counter(), StepLoop(engine)
    loop.add([Generation(PROMPT, PARAMS)])
    with reporting_occupancy(loop, lambda event: supervisor.stdin.write(json.dumps(event).encode() + b"\n")):
        loop.run(lambda generations: generations[0].is_finished and loop.stop())
    return time.perf_counter() - started


def main() -> None:
    folder = fetch_model(SMOLLM, None, None, lambda *_: None)
    with (
        Runner.start(folder, parse_settings({"max_model_len": 512}), "cpu") as runner,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0) as supervisor,
    ):
        engine = Engine(runner)
        pairs = [(silent_s(engine), reporting_s(engine, supervisor)) for _ in range(PAIRS)]
        counting_s = median_s(engine.scheduler.occupancy, 999)
    costs = [100 * (1 - silent / reporting) for silent, reporting in pairs]
    low, median, high = statistics.quantiles(costs, n=4)
    show("Decoding with no reports", PARAMS.max_tokens / statistics.median(pair[0] for pair in pairs), "tokens/s")
    show("Counting the blocks after a step", 1e6 * counting_s, "µs")
    show(f"Streaming occupancy costs (quartiles {low:.1f} and {high:.1f})", median, "%", at_most=2)


if __name__ == "__main__":
    main()
