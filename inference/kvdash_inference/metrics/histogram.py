"""Latency histograms. Each bucket is one of a reading's counters, so it rises, resets and adds up as they do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import NamedTuple

from kvdash_inference.capacity.latency import Percentiles

LATENCIES = ("ttft", "tpot")
SUM, ZEROS = "sum_us", "zeros"
"""Beside its buckets: the sum of the times, and how many are zeros that stand for no time at all."""


class Bucket(NamedTuple):
    low_ms: float
    high_ms: float
    observations: int


@lru_cache(maxsize=1024)
def bucket_counter(latency: str, low_s: float, high_s: float) -> str:
    """With both bounds in its name, empty buckets can be left out, and other engines' mixed in."""
    return f"{latency} {1000 * low_s:g} {1000 * high_s:g}"


def is_latency_counter(counter: str) -> bool:
    return " " in counter


def histogram_counters(latency: str, cumulative: Mapping[float, int], sum_s: float) -> dict[str, int]:
    """From Prometheus's form: by each bound in seconds, the observations that are at most that."""
    counters = {f"{latency} {SUM}": round(1e6 * sum_s)}
    low_s, below = 0.0, 0
    for high_s, count in sorted(cumulative.items()):
        counters[bucket_counter(latency, low_s, high_s)] = max(0, count - below)
        low_s, below = high_s, count
    return counters


@dataclass(frozen=True)
class Histogram:
    """It has at least one observation."""

    buckets: list[Bucket]
    sum_ms: float

    @classmethod
    def of(cls, latency: str, counters: Mapping[str, int]) -> "Histogram | None":
        zeros = counters.get(f"{latency} {ZEROS}", 0)
        buckets = []
        for counter, count in counters.items():
            if count and (bounds := _bounds_ms(latency, counter)):
                low_ms, high_ms = bounds
                if (count := count if low_ms else count - zeros) > 0:
                    buckets.append(Bucket(low_ms, high_ms, count))
        return cls(sorted(buckets), counters.get(f"{latency} {SUM}", 0) / 1000) if buckets else None

    @property
    def observations(self) -> int:
        return sum(bucket.observations for bucket in self.buckets)

    def percentiles(self) -> Percentiles:
        total = self.observations
        ranks = [share * total for share in (0.99, 0.9, 0.5)]
        found_ms, below = [], 0
        for low_ms, high_ms, count in self._narrowed():
            while ranks and ranks[-1] <= below + count:
                found_ms.append(low_ms + (high_ms - low_ms) * (ranks.pop() - below) / count)
            below += count
        return Percentiles(round(self.sum_ms / total, 2), *(float(f"{time_ms:.3g}") for time_ms in found_ms))

    def _narrowed(self) -> Iterator[tuple[float, float, int]]:
        """Buckets are wide, but the sum is exact. It tells towards which end of them the times lie."""
        least_ms = sum(low_ms * count for low_ms, _, count in self.buckets)
        most_ms = sum(high_ms * count for _, high_ms, count in self.buckets)
        middle = min(1, max(0, (self.sum_ms - least_ms) / (most_ms - least_ms or 1)))
        start, end = max(0, 2 * middle - 1), min(1, 2 * middle)
        for low_ms, high_ms, count in self.buckets:
            yield low_ms + start * (high_ms - low_ms), low_ms + end * (high_ms - low_ms), count


@lru_cache(maxsize=1024)
def _bounds_ms(latency: str, counter: str) -> tuple[float, float] | None:
    match counter.split():
        case [name, low, high] if name == latency:
            # Of the last bucket's times, it is only known that they are above its bound.
            return float(low), float(low if float(high) == inf else high)
    return None
