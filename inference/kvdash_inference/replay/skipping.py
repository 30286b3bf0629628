"""Most decode steps only add a token to each request. Replay passes over them, and ends in the very same state."""

import sys

from kvdash_inference.capacity.layout import Group
from kvdash_inference.scheduling.request import Work
from kvdash_inference.scheduling.scheduler import Scheduler


def uneventful_steps(scheduler: Scheduler) -> int:
    """The steps from now in which no request starts or ends, and no block is taken, filled or let go."""
    if scheduler.may_admit or not scheduler.running:
        return 0
    size, steps = scheduler.layout.block_size, sys.maxsize
    for request in scheduler.running:
        computed = request.computed
        if computed + 1 < request.length or computed < request.prompt_length or not computed % size:
            return 0
        steps = min(steps, size - 1 - computed % size, request.final_length - request.length - 1)
        for window in scheduler.windows:
            steps = min(steps, _steps_before_slide(window, computed, size))
    return steps


def skip(scheduler: Scheduler, steps: int) -> None:
    for request in scheduler.running:
        request.computed += steps
        request.length += steps
    scheduler.work = Work(scheduler.work.steps + steps, scheduler.work.tokens + steps * len(scheduler.running))


def _steps_before_slide(window: Group, computed: int, block_size: int) -> int:
    if window.kind == "chunked":
        return window.window_tokens - 1 - computed % window.window_tokens
    next_edge = (window.first_needed_token(computed) // block_size + 1) * block_size
    return next_edge + window.window_tokens - 2 - computed
