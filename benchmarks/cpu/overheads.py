"""What the engine spends outside its kernels: in a step, and in starting."""

import time
from statistics import median

from benchmarks.cpu.options import Options
from benchmarks.cpu.workloads import WORKLOADS, random_prompts
from benchmarks.report import median_s, show
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.scheduling.step import Step

SAMPLING = {
    "greedy": {},
    "at temperature 1": {"temperature": 1.0},
    "with top-p 0.9": {"temperature": 0.7, "top_p": 0.9},
    "with top-p 0.9 and top-k 40": {"temperature": 0.7, "top_p": 0.9, "top_k": 40},
}


def step_share(options: Options) -> None:
    print("the share of a step at 32 requests that goes to the scheduler and the sampler")
    work = WORKLOADS["batch"]
    prompts = random_prompts(work.requests, work.prompt_tokens)
    settings = Settings(max_model_len=256, quantization=options.quantization, spec_method="none")
    with Runner.start(options.folder, settings) as runner:
        engine, execute, model_s = Engine(runner), runner.execute, []

        def timed_execute(step: Step) -> None:
            started_s = time.perf_counter()
            execute(step)
            model_s.append(time.perf_counter() - started_s)

        runner.execute = timed_execute
        for name, sampling in SAMPLING.items():
            params = SamplingParams(work.new_tokens, **sampling)
            engine.add(*(Generation(prompt, params) for prompt in prompts))
            shares = []
            while engine.scheduler.has_work:
                started_s = time.perf_counter()
                engine.step()
                shares.append(1 - model_s[-1] / (time.perf_counter() - started_s))
            show(f"  {name}", 100 * median(shares), "%", at_most=5)


def warm_start(options: Options) -> None:
    def start() -> None:
        with options.kvdash() as kvdash:
            kvdash.generate(random_prompts(1, 8), 1)

    show("a warm start, to its first token", median_s(start, options.repeats), "s", at_most=5)
