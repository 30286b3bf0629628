"""A trace as the traffic of a search. Its busiest stretch must hold the limits."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from kvdash_inference.advice.search.traffic import Served
from kvdash_inference.capacity.latency import format_figure
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.engines.kvdash.layout import Group, PoolLayout
from kvdash_inference.errors import InputError
from kvdash_inference.replay.columns import Column
from kvdash_inference.replay.reuse import Visits, reuses_of_visits
from kvdash_inference.replay.trace import Trace
from kvdash_inference.speed.batch import SimulatedRequest
from kvdash_inference.speed.latencies import Latencies, rounded
from kvdash_inference.speed.limits import LatencyLimits, is_prompt_too_slow, rate_bound
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.runs import SampledRun, simulate
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.steady_state import SteadyState
from kvdash_inference.speed.step import StepCost

# The stretch is a minute's worth of requests, within these numbers.
_STRETCH_S, _FEWEST_REQUESTS, _MOST_REQUESTS = 60, 600, 5000
_SAMPLE_REQUESTS = 300
_PERCENTILES = {"mean": 0, "p50": 50, "p90": 90, "p99": 99}


@dataclass(frozen=True, eq=False)
class TracedTraffic:
    """Columns have a row for each request of the stretch."""

    trace: Trace
    times_s: Column
    prompt_tokens: Column
    output_tokens: Column
    reusing_requests: Column
    needed_tokens: Column
    """For each block that a request could reuse, the smallest cache in which it is still there."""
    longest_tokens: int
    too_long: int
    """Requests of the trace that are left out."""
    mean_output_tokens_s: float
    """Over the whole trace, since cards are paid for between its peaks too."""
    checked_load = None

    @classmethod
    def of(cls, trace: Trace, context: float = inf) -> "TracedTraffic":
        is_kept = trace.tokens <= context
        kept = np.flatnonzero(is_kept)
        if len(kept) < 2 or trace.times_s[kept[0]] == trace.times_s[kept[-1]]:
            fitting = "" if is_kept.all() else f" of at most {context:,} tokens"
            message = f"A search needs a rate, so the trace must have requests{fitting} at two different times."
            raise InputError(message, field="trace")
        stretch = kept[_busiest(trace.times_s[kept], trace.tokens[kept])]
        reusing, needed_tokens = _reuses(trace, kept[kept <= stretch[-1]])
        first = int(np.searchsorted(kept, stretch[0]))
        return cls(
            trace,
            trace.times_s[stretch] - trace.times_s[stretch[0]],
            trace.prompt_tokens[stretch],
            trace.output_tokens[stretch],
            reusing[reusing >= first] - first,
            needed_tokens[reusing >= first],
            longest_tokens=int(trace.tokens[kept].max()),
            too_long=len(is_kept) - len(kept),
            mean_output_tokens_s=int(trace.output_tokens[kept].sum()) / trace.duration_s,
        )

    def __str__(self) -> str:
        text = f"the trace's busiest {format_figure(self.times_s[-1])} s: {self.load}"
        return f"{text}, leaving out {self.too_long:,} for exceeding the context" if self.too_long else text

    @cached_property
    def load(self) -> Load:
        """With the hits of a cache that has no limit."""
        prompt, output = (round(float(each.mean())) for each in (self.prompt_tokens, self.output_tokens))
        rate = float(f"{(len(self.times_s) - 1) / self.times_s[-1]:.3g}")
        return Load(prompt, output, request_rate=rate, shared_prefix_len=int(self._cached_tokens(inf).mean()))

    def within(self, context: int) -> "TracedTraffic":
        return self if context >= self.longest_tokens else self.of(self.trace, context)

    def scaled(self, factor: float) -> "TracedTraffic":
        return replace(self, times_s=self.times_s / factor, mean_output_tokens_s=self.mean_output_tokens_s * factor)

    def misses_ttft(self, server: Server, limits: LatencyLimits) -> bool:
        computed = np.percentile(self.prompt_tokens - self._cached_tokens(inf), _PERCENTILES[limits.statistic])
        return is_prompt_too_slow(SteadyState(server, StepCost(server), Load(int(computed), 2)), limits)

    def least_servers(self, server: Server, limits: LatencyLimits) -> float:
        """Lengths vary too much for their means to bound the median of a TPOT."""
        tpot_ms = inf if limits.statistic == "p50" else limits.tpot_ms
        most = rate_bound(server, self.load, LatencyLimits(tpot_ms=tpot_ms))
        return (self.load.request_rate or 0) / most if most else inf

    def served_by(self, server: Server) -> Served | None:
        """The copies of the server take the requests in turn."""
        cost, copies, rate = StepCost(server), server.copies, self.load.request_rate or 0
        mean_tokens = self.load.input_len + self.load.output_len
        cached = self._cached_tokens(server.pool.blocks / server.pool.blocks_for_request(mean_tokens) * mean_tokens)
        load = replace(self.load, shared_prefix_len=int(cached.mean()))
        if rate >= copies * SteadyState(server, cost, load).max_rate:
            return None
        columns = (each.tolist() for each in (self.prompt_tokens, self.output_tokens, self.times_s))
        rows = list(zip(*columns, map(server.reused_tokens, cached.tolist()), strict=True))
        runs: list[SampledRun] = []
        for copy in range(min(copies, len(rows), ceil_div(_SAMPLE_REQUESTS * copies, len(rows)))):
            requests = [SimulatedRequest(*row) for row in rows[copy::copies]]
            runs.append(SampledRun(requests, [1] * len(requests), rate, simulate(server, cost, requests)))
        ttft_ms, tpot_ms, _ = Latencies.of(runs)
        return Served(ttft_ms, tpot_ms, rate, rounded(self.mean_output_tokens_s))

    def _cached_tokens(self, pool_tokens: float) -> Column:
        hits = self.reusing_requests[self.needed_tokens <= pool_tokens]
        return np.bincount(hits, minlength=len(self.times_s)) * (self.trace.block_size or 0)


def _busiest(times_s: Column, tokens: Column) -> slice:
    """The consecutive requests that bring the most tokens a second."""
    in_a_stretch = round(len(times_s) * _STRETCH_S / (times_s[-1] - times_s[0]))
    count = min(max(_FEWEST_REQUESTS, in_a_stretch), _MOST_REQUESTS, len(times_s))
    sums = np.concatenate([[0], np.cumsum(tokens)])
    spans_s = times_s[count - 1 :] - times_s[: len(times_s) - count + 1]
    if not spans_s.all():
        message = f"The trace has {count:,} requests at one time, so it gives no rate. It needs finer timestamps."
        raise InputError(message, field="trace")
    first = int(np.argmax((sums[count:] - sums[:-count]) / spans_s))
    return slice(first, first + count)


def _reuses(trace: Trace, requests: Column) -> tuple[Column, Column]:
    """For each reuse of a block, the place in `requests` of the one that reuses it, and the cache that it needs."""
    size = trace.block_size or 1
    layout = PoolLayout(size, (Group("full"),))
    reusing, needed_blocks = reuses_of_visits(Visits.of(trace, requests, size), layout)
    return reusing, needed_blocks * size
