"""A running server's busiest hour as a load, and the model of time held to what that hour saw."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil, sqrt
from typing import NamedTuple

from kvdash_inference.advice.remedies.hardware_changes import with_replicas
from kvdash_inference.advice.remedies.situation import Situation
from kvdash_inference.capacity.latency import format_figure
from kvdash_inference.capacity.result import Remedy
from kvdash_inference.metrics.request_stats import RequestStats
from kvdash_inference.speed.latencies import Latencies
from kvdash_inference.speed.limits import LatencyLimits, highest_rate, holds
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.runs import LoadRun
from kvdash_inference.speed.server import Server

FEWEST_REQUESTS = 5
"""The latencies of fewer say nothing: a server's first request is often slow."""
MOST_TIMES_THE_REPLICAS = 16
PEAK_DAYS = 7
_CLOSE_ENOUGH = 1.03
_LEAST_STEP_FACTOR = 0.25


class BusyHour(NamedTuple):
    stats: RequestStats
    request_rate: float
    peak_request_rate: float
    """Of its busiest minute."""
    replicas: int = 1
    """So many served it."""

    def on_replicas(self, replicas: int) -> "BusyHour":
        """As if so many had served it, each with the same load."""
        factor = replicas / self.replicas
        return BusyHour(self.stats, factor * self.request_rate, factor * self.peak_request_rate, replicas)

    @property
    def tokens_s(self) -> float:
        """It makes hours comparable whose requests had other lengths."""
        return self.peak_request_rate * ((self.stats.input_len or 0) + (self.stats.output_len or 0))

    @property
    def load(self) -> Load:
        return load_of(self.stats, self.peak_request_rate)


def week_peak(busy_hours: Mapping[int, BusyHour], max_model_len: int) -> BusyHour | None:
    """Given each day's. One whose requests are too long is of the time before the context was cut."""
    week = (hour for day, hour in busy_hours.items() if day > -PEAK_DAYS and hour.stats.has_lengths)
    taken = (hour for hour in week if hour.load.input_len + hour.load.output_len <= max_model_len)
    return max(taken, key=lambda hour: hour.tokens_s, default=None)


def load_of(stats: RequestStats, request_rate: float) -> Load:
    """What the prefix cache had of the prompts stands as a prefix that they share."""
    input_len, output_len = (max(1, round(length or 0)) for length in (stats.input_len, stats.output_len))
    prefix_len = min(round(input_len * (stats.hit_rate or 0)), input_len - 1)
    return Load(input_len, output_len, request_rate=float(f"{request_rate:.3g}"), shared_prefix_len=prefix_len)


def seen_ms(stats: RequestStats, limits: LatencyLimits) -> dict[str, float]:
    """The TTFT and the TPOT at the limits' percentile, under the limits' names, as far as they are known."""
    measured = {"ttft_ms": stats.ttft_ms, "tpot_ms": stats.tpot_ms} if stats.timed_requests >= FEWEST_REQUESTS else {}
    return {name: getattr(each, limits.statistic) for name, each in measured.items() if each}


def missed_ms(stats: RequestStats, limits: LatencyLimits) -> dict[str, float]:
    return {name: time_ms for name, time_ms in seen_ms(stats, limits).items() if time_ms > getattr(limits, name)}


class ModelError(NamedTuple):
    """How real requests differed from the simulated ones, which all have one length."""

    step_factor: float = 1
    ttft_ms: float = 0
    """Long prompts and the network add to TTFT, whatever the load."""
    tpot_factor: float = 1
    """At the percentile, beyond what slower steps explain."""

    @classmethod
    def of(cls, server: Server, hour: BusyHour, limits: LatencyLimits) -> "ModelError":
        if not (seen := seen_ms(hour.stats, limits)):
            return cls()
        step_factor = _step_factor(server, hour)
        simulated = _simulate(server, hour.load, step_factor)
        ttft_ms, tpot_ms = (getattr(each, limits.statistic) for each in (simulated.ttft_ms, simulated.tpot_ms))
        tpot_factor = seen.get("tpot_ms", 0) / tpot_ms if tpot_ms else 1
        return cls(step_factor, max(0, seen.get("ttft_ms", 0) - ttft_ms), max(1, tpot_factor))

    def scaled(self, server: Server) -> Server:
        return server.scaled(decode=self.step_factor, prefill=self.step_factor)

    def tightened(self, limits: LatencyLimits) -> LatencyLimits:
        """What the scaled server must hold in a simulation, for real requests to hold the limits."""
        return limits._replace(ttft_ms=limits.ttft_ms - self.ttft_ms, tpot_ms=limits.tpot_ms / self.tpot_factor)


def _simulate(server: Server, load: Load, step_factor: float) -> Latencies:
    return Latencies.of(LoadRun(ModelError(step_factor).scaled(server), load).sample())


def _step_factor(server: Server, hour: BusyHour) -> float:
    """The hour's requests met a rate between its mean and its peak. Only what neither explains counts."""
    if hour.stats.tpot_ms is None:
        return 1
    seen_tpot_ms = hour.stats.tpot_ms.mean
    if (slower := _matching_factor(server, hour.load, seen_tpot_ms)) >= 1:
        return slower
    mean_load = load_of(hour.stats, hour.request_rate)
    return min(1, _matching_factor(server, mean_load, seen_tpot_ms))


def _matching_factor(server: Server, load: Load, mean_tpot_ms: float) -> float:
    """Slower steps also make larger batches, so it lies between 1 and the ratio of the TPOTs."""
    simulated_ms = _simulate(server, load, 1).tpot_ms.mean
    low, high = sorted((1, max(_LEAST_STEP_FACTOR, mean_tpot_ms / simulated_ms if simulated_ms else 1)))
    while high > low * _CLOSE_ENOUGH:
        middle = sqrt(low * high)
        low, high = (middle, high) if _simulate(server, load, middle).tpot_ms.mean <= mean_tpot_ms else (low, middle)
    return low if low >= 1 else high


def replicas_for(server: Server, load: Load, limits: LatencyLimits) -> int | None:
    """Enough to hold the limits at the load's rate. None where more replicas would not help."""
    now = server.sized.replicas
    if not (load.request_rate and (rate := highest_rate(server, load, limits))):
        return None
    fewest = max(now + 1, ceil(now * load.request_rate / rate))
    counts = (count for count in (fewest, fewest + 1) if count <= MOST_TIMES_THE_REPLICAS * now)
    scaled = {count: replace(server, sized=replace(server.sized, replicas=count)) for count in counts}
    return next((count for count, each in scaled.items() if holds(each, load, limits)), None)


def more_replicas(now: Situation, replicas: int, request_rate: float) -> tuple[Remedy, ...]:
    remedy = now.remedy(with_replicas(now.request, replicas))
    gain = f"They keep the limits at {format_figure(request_rate)} requests a second."
    return (replace(remedy, gain=gain),) if remedy else ()
