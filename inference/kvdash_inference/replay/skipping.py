"""Most decode steps only add a token to each request. Replay passes over them, and ends in the very same state."""

import sys

from kvdash_inference.scheduling.request import Work
from kvdash_inference.scheduling.scheduler import Scheduler


def uneventful_steps(scheduler: Scheduler) -> int:
    """The steps from now in which no request starts or ends, and no block is taken, filled or let go."""
    if scheduler.may_admit or not scheduler.running:
        return 0
    size, steps = scheduler.layout.block_size, sys.maxsize
    for request, holding in scheduler.running.items():
        computed = request.computed
        if computed + 1 < request.length or computed < request.prompt_length or not computed % size:
            return 0
        steps = min(steps, holding.advances_at - computed - 1, request.final_length - request.length - 1)
    return steps


def skip(scheduler: Scheduler, steps: int) -> None:
    for request in scheduler.running:
        request.computed += steps
        request.length += steps
    scheduler.work = Work(scheduler.work.steps + steps, scheduler.work.tokens + steps * len(scheduler.running))
