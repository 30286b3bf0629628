"""The scheduler's and the sampler's own time: `python -m benchmarks.scheduling`."""

import time

import numpy as np
import torch

from benchmarks.cpu.overheads import SAMPLING
from benchmarks.report import median_s, show
from kvdash_inference.engine.sampling import Sampler, SamplingParams
from kvdash_inference.engine.sampling_batch import sampling_batch
from kvdash_inference.engines.kvdash.layout import Group, PoolLayout
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.scheduler import Scheduler
from kvdash_kernels import load_sampler

LAYOUTS = {
    "full attention": PoolLayout(16, (Group("full"),)),
    "windows": PoolLayout(16, (Group("full"), *[Group("sliding", 256)] * 5)),
    "recurrent state": PoolLayout(16, (Group("full"),), state_blocks=40),
}
PROMPT_TOKENS, STEPS = 512, 256
# Of SmolLM2-135M.
VOCABULARY = 49_152


def step(scheduler: Scheduler) -> None:
    """All that an engine's step asks of the scheduler."""
    planned = scheduler.schedule()
    planned.tokens()
    planned.tables()
    scheduler.commit(planned, [0] * len(planned.rows.logit_rows))


def decode_step_s(layout: PoolLayout, requests: int) -> float:
    """The mean, so that the steps that cross a block's edge count."""
    scheduler = Scheduler(layout, 2**20)
    scheduler.add(*(Request([number] * PROMPT_TOKENS, 4 * STEPS) for number in range(requests)))
    while scheduler.occupancy().waiting or not all(request.output_tokens for request in scheduler.running):
        step(scheduler)
    started = time.process_time()
    for _ in range(STEPS):
        step(scheduler)
    return (time.process_time() - started) / STEPS


def sampling_s(requests: int, **sampling: float) -> float:
    samplers = [Sampler(SamplingParams(**sampling), [0]) for _ in range(requests)]
    logits = torch.randn(requests, VOCABULARY)
    copy, on_cpu = logits.clone(), load_sampler("cpu", logits.device)

    def sample() -> None:
        on_cpu.sample(copy.copy_(logits), sampling_batch(samplers, np.arange(requests)))

    # Sampling overwrites the logits, so each call gets a new copy, whose time is taken off.
    return median_s(sample, 99) - median_s(lambda: copy.copy_(logits), 99)


def cached_admission_s(tokens: int) -> float:
    scheduler, prompt = Scheduler(LAYOUTS["full attention"], 2**20), range(tokens)
    for _ in range(2):
        started = time.process_time()
        scheduler.add(Request(prompt, 1))
        while scheduler.has_work:
            step(scheduler)
    return time.process_time() - started


if __name__ == "__main__":
    for name, layout in LAYOUTS.items():
        for requests in (1, 32, 256):
            show(f"A decode step of {requests} requests, {name}", decode_step_s(layout, requests) * 1e6, "µs")
    for name, sampling in SAMPLING.items():
        show(f"Sampling for 32 requests, {name}", sampling_s(32, **sampling) * 1e6, "µs")
    show("Hashing, finding and releasing a cached prompt of 32,768 tokens", cached_admission_s(32_768) * 1e3, "ms")
