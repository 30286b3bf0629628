"""Most steps only add a token to each request. Replay takes many at once, to the same state."""

from typing import cast

import numpy as np

from kvdash_inference.replay.traced_request import TracedRequest
from kvdash_inference.scheduling.request import Work
from kvdash_inference.scheduling.scheduler import Scheduler

_MOST_STEPS = 2**16


def decode_steps(scheduler: Scheduler) -> int:
    """The steps from now in which no request starts or ends, and which can be taken together.

    A block that is taken or filled ends them, unless the order of such events cannot matter: it can
    for windows and recurrent state, and for a block that another request may have too.
    """
    if scheduler.may_admit or not scheduler.running:
        return 0
    layout, steps = scheduler.layout, _MOST_STEPS
    has_windows = any(group.window_tokens for group in layout.groups)
    is_full_attention = not (layout.state_blocks or has_windows)
    for request, blocks in scheduler.running.items():
        computed = request.computed
        if computed + 1 < request.length or computed < request.prompt_length:
            return 0
        steps = min(steps, request.final_length - request.length - 1)
        may_share = computed < cast(TracedRequest, request).named_blocks * layout.block_size
        if may_share or not is_full_attention:
            is_mid_block = computed % layout.block_size
            steps = min(steps, blocks.advances_at - computed - 1 if is_mid_block else 0)
        if not steps:
            return 0
    return steps


def steps_with_room(scheduler: Scheduler, steps: int) -> int:
    """How many of these steps find their blocks with nothing preempted or copied."""
    size, tiers = scheduler.layout.block_size, scheduler.tiers
    first_steps = [-request.computed % size for request in scheduler.running]
    takers = np.bincount(first_steps, minlength=size)[np.arange(steps) % size]
    taken = np.cumsum(takers) * len(scheduler.layout.groups)
    if tiers.host.total_blocks:
        room = max(0, tiers.device.free_blocks - tiers.write_ahead_blocks)
    else:
        room = tiers.device.available_blocks
    return int(np.count_nonzero(taken <= room))


def skip(scheduler: Scheduler, steps: int) -> None:
    for request, blocks in scheduler.running.items():
        request.computed += steps
        request.length += steps
        blocks.grow(request.computed)
        if request.computed >= blocks.advances_at:
            blocks.advance(request.block_keys(scheduler.layout.block_size), request.computed)
    work = scheduler.work
    scheduler.work = Work(work.steps + steps, work.tokens + steps * len(scheduler.running))
