"""A trace through the engine's own scheduler and cache, on a simulated clock."""

import math
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kvdash_inference.replay.setup import SimulatedEngine
from kvdash_inference.replay.skipping import decode_steps, skip, steps_with_room
from kvdash_inference.replay.trace import Trace
from kvdash_inference.replay.traced_request import TracedRequest
from kvdash_inference.scheduling.scheduler import Scheduler

Progress = Callable[[float], None]

# A recorded request arrives exactly as a step ends, and rounding must not make it miss the next.
_TOLERANCE_S = 1e-7
_REPORTS = 200


@dataclass
class Observations:
    waits_s: list[float] = field(default_factory=list)
    first_tokens_s: list[float] = field(default_factory=list)
    peak_blocks: int = 0
    peak_running: int = 0
    peak_waiting: int = 0


class Simulation:
    def __init__(self, trace: Trace, setup: SimulatedEngine) -> None:
        self.scheduler = Scheduler.from_settings(
            setup.layout, setup.device_blocks + 1, setup.host_blocks, setup.settings, max_waiting=sys.maxsize
        )
        self.now_s = 0.0
        self.seen = Observations()
        self._pace, longest = setup.pace, self.scheduler.max_model_len
        self._total_tokens = int(trace.tokens[trace.tokens <= longest].sum())
        self._coming = (each for each in trace.arrivals() if each.prompt_tokens + each.output_tokens <= longest)
        self._next = next(self._coming, None)
        self._queued: deque[TracedRequest] = deque()
        self._prefilling: list[TracedRequest] = []

    def run(self, progress: Progress) -> None:
        """`progress` is told now and then what share of the tokens has been served."""
        scheduler, reported_work, share = self.scheduler, 0, 0.0
        while self._next or scheduler.has_work:
            self._receive()
            if self._step():
                self._skip_ahead()
            if scheduler.work.tokens > reported_work + self._total_tokens // _REPORTS:
                reported_work, totals = scheduler.work.tokens, scheduler.occupancy()
                served_tokens = reported_work + totals.cached_tokens - totals.recomputed_tokens
                share = max(share, min(1.0, served_tokens / self._total_tokens))
                progress(share)
        progress(1.0)

    @property
    def _active_blocks(self) -> int:
        device = self.scheduler.tiers.device
        return device.total_blocks - device.available_blocks

    def _receive(self) -> None:
        if self._next and not self.scheduler.has_work:
            self.now_s = max(self.now_s, self._next.time_s)
        while self._next and self._next.time_s <= self.now_s + _TOLERANCE_S:
            self._queued.append(TracedRequest(self._next))
            self.scheduler.add(self._queued[-1])
            self._next = next(self._coming, None)

    def _step(self) -> bool:
        """Whether the step did nothing but decode."""
        step = self.scheduler.schedule()
        copies = step.copies
        self._observe_starts()
        copied_blocks = max(len(copies.loads), len(copies.evictions) + len(copies.stores))
        prompts = [range(start, stop) for _, _, start, stop, _ in step.chunks if stop - start > 1]
        contexts = [stop for _, _, start, stop, _ in step.chunks if stop - start == 1]
        self.now_s += max(self._pace.forward_s(contexts, prompts), copied_blocks * self._pace.copy_block_s)
        self.scheduler.commit(step, [0] * len(step.chunks))
        for request in [each for each in self._prefilling if each.length > each.prompt_length]:
            self._prefilling.remove(request)
            self.seen.first_tokens_s.append(self.now_s - request.arrived_s)
        return not prompts

    def _observe_starts(self) -> None:
        seen, queued, running = self.seen, self._queued, self.scheduler.running
        while queued and (queued[0] in running or queued[0].preemptions):
            self._prefilling.append(queued.popleft())
            seen.waits_s.append(max(0, self.now_s - self._prefilling[-1].arrived_s))
        seen.peak_blocks = max(seen.peak_blocks, self._active_blocks)
        seen.peak_running = max(seen.peak_running, len(running))
        seen.peak_waiting = max(seen.peak_waiting, len(queued))

    def _skip_ahead(self) -> None:
        """Take the steps that only decode together, up to the next arrival."""
        scheduler, pace = self.scheduler, self._pace
        if not (steps := decode_steps(scheduler)):
            return
        left_s = self._next.time_s - _TOLERANCE_S - self.now_s if self._next else math.inf
        first_s = pace.forward_s([request.computed + 1 for request in scheduler.running])
        steps = math.ceil(min(steps, left_s / first_s))
        if steps <= 0 or not (steps := steps_with_room(scheduler, steps)):
            return
        # Each step takes a little longer than the last, since it has more to read.
        last_s = pace.forward_s([request.computed + steps for request in scheduler.running])
        ends_s = np.cumsum(first_s + np.arange(steps) * ((last_s - first_s) / max(1, steps - 1)))
        steps = min(steps, int(np.searchsorted(ends_s, left_s)) + 1)
        skip(scheduler, steps)
        self.now_s += float(ends_s[steps - 1])
        self.seen.peak_blocks = max(self.seen.peak_blocks, self._active_blocks)
