"""A trace through the engine's own scheduler and cache, on a simulated clock."""

import math
import sys
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice

from kvdash_inference.cache.keys import Key
from kvdash_inference.replay.setup import Setup
from kvdash_inference.replay.skipping import skip, uneventful_steps
from kvdash_inference.replay.trace import Arrival, Trace
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.scheduler import Scheduler

Progress = Callable[[float], None]

# A recorded request arrives exactly as a step ends, and rounding must not make it miss the next.
_TOLERANCE_S = 1e-7
_REPORTS = 200
_UNSHARED_KEYS = count(2**63)
"""Above every key of a trace."""


class TracedRequest(Request):
    """Has lengths and keys in place of tokens. Blocks that the trace does not name are shared with nobody."""

    def __init__(self, arrival: Arrival, keys: Sequence[int]) -> None:
        super().__init__((), arrival.output_tokens)
        self.prompt_length = self.length = arrival.prompt_tokens
        self.arrived_s = arrival.time_s
        self._known = keys

    def isolate(self) -> None:
        self._known = ()

    def _next_keys(self, first: int, stop: int, block_size: int) -> Sequence[Key]:
        known = self._known[first:stop]
        return [*known, *islice(_UNSHARED_KEYS, stop - first - len(known))]


@dataclass
class Observations:
    waits_s: list[float] = field(default_factory=list)
    first_tokens_s: list[float] = field(default_factory=list)
    peak_blocks: int = 0
    peak_running: int = 0
    peak_waiting: int = 0


class Simulation:
    def __init__(self, trace: Trace, setup: Setup) -> None:
        self.scheduler = Scheduler.from_settings(
            setup.layout, setup.device_blocks + 1, setup.host_blocks, setup.settings, max_waiting=sys.maxsize
        )
        self.now_s = 0.0
        self.seen = Observations()
        self._trace, self._pace = trace, setup.pace
        self._coming = deque(arrival for arrival in trace.arrivals if arrival.tokens <= self.scheduler.max_model_len)
        self._queued: deque[TracedRequest] = deque()
        self._prefilling: list[TracedRequest] = []

    def run(self, progress: Progress) -> None:
        """`progress` is told now and then what share of the requests has started."""
        total, reported = len(self._coming), 0
        while self._coming or self.scheduler.has_work:
            self._receive()
            if self._step():
                self._skip_ahead()
            if len(self.seen.waits_s) > reported + total // _REPORTS:
                reported = len(self.seen.waits_s)
                progress(reported / total)

    @property
    def _active_blocks(self) -> int:
        device = self.scheduler.tiers.device
        return device.total_blocks - device.available_blocks

    def _receive(self) -> None:
        coming = self._coming
        if not self.scheduler.has_work:
            self.now_s = max(self.now_s, coming[0].time_s)
        while coming and coming[0].time_s <= self.now_s + _TOLERANCE_S:
            arrival = coming.popleft()
            self._queued.append(TracedRequest(arrival, self._trace.whole_keys(arrival)))
            self.scheduler.add(self._queued[-1])

    def _step(self) -> bool:
        """Whether the step did nothing but decode."""
        step = self.scheduler.schedule()
        copies, tokens = step.copies, step.token_count
        self._observe_starts()
        copied_blocks = max(len(copies.loads), len(copies.evictions) + len(copies.stores))
        self.now_s += self._pace.duration_s(tokens, self._active_blocks, copied_blocks)
        self.scheduler.commit(step, [0] * len(step.chunks))
        for request in [request for request in self._prefilling if request.length > request.prompt_length]:
            self._prefilling.remove(request)
            self.seen.first_tokens_s.append(self.now_s - request.arrived_s)
        return tokens == len(step.chunks)

    def _observe_starts(self) -> None:
        seen, queued, running = self.seen, self._queued, self.scheduler.running
        while queued and (queued[0] in running or queued[0].preemptions):
            self._prefilling.append(queued.popleft())
            seen.waits_s.append(max(0, self.now_s - self._prefilling[-1].arrived_s))
        seen.peak_blocks = max(seen.peak_blocks, self._active_blocks)
        seen.peak_running = max(seen.peak_running, len(running))
        seen.peak_waiting = max(seen.peak_waiting, len(queued))

    def _skip_ahead(self) -> None:
        """Pass over the steps that change no block, up to the next arrival."""
        if not (steps := uneventful_steps(self.scheduler)):
            return
        step_s = self._pace.duration_s(len(self.scheduler.running), self._active_blocks)
        if self._coming:
            steps = min(steps, math.ceil((self._coming[0].time_s - _TOLERANCE_S - self.now_s) / step_s))
        if steps > 0:
            skip(self.scheduler, steps)
            self.now_s += steps * step_s
