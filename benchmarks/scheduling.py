"""The scheduler's own time: `python -m benchmarks.scheduling`."""

import time

from benchmarks.report import show
from kvdash_inference.capacity.layout import Group, PoolLayout
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.scheduler import Scheduler

LAYOUTS = {
    "full attention": PoolLayout(16, (Group("full"),)),
    "windows": PoolLayout(16, (Group("full"), *[Group("sliding", 256)] * 5)),
    "recurrent state": PoolLayout(16, (Group("full"),), state_blocks=40),
}
PROMPT_TOKENS, STEPS = 512, 256


def step(scheduler: Scheduler) -> None:
    """All that an engine's step asks of the scheduler."""
    planned = scheduler.schedule()
    for build in (planned.tokens, planned.positions, planned.starts, planned.logit_rows, planned.tables):
        build()
    scheduler.commit(planned, [0] * len(planned.sampled))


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
    show("Hashing, finding and releasing a cached prompt of 32,768 tokens", cached_admission_s(32_768) * 1e3, "ms")
