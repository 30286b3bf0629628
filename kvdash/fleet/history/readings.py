"""One engine at one moment, in the terms that our engine, vLLM and SGLang share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

COUNTERS = ("preemptions", "prompt_tokens", "cached_tokens", "host_cached_tokens")


@dataclass(frozen=True)
class Reading:
    """A figure that the engine does not report is None, or absent from `counters`."""

    usage: float
    """The share of the pool that running requests hold."""
    running: float
    waiting: float
    cached_usage: float | None = None
    """The share that only keeps a reusable prefix."""
    host_usage: float | None = None
    reported_hit_rate: float | None = None
    """An early SGLang's own gauge, where there are no counters to work the rate out from."""
    pool_size: int | None = None
    """In blocks or tokens. It weighs engines against each other."""
    host_pool_size: int | None = None
    other_pools: dict[str, float] = field(default_factory=dict)
    """The usage of each pool beside the main one, by name. Any of them can stop admissions."""
    counters: dict[str, int] = field(default_factory=dict)
    """Since the engine started. `cached_tokens` includes `host_cached_tokens`."""
    engine: str = ""
    started_s: float | None = None

    def figures(self) -> dict[str, Any]:
        """What a frame and the API say of it."""
        names = ("usage", "cached_usage", "host_usage", "running", "waiting")
        gauges = {name: getattr(self, name) for name in names}
        return gauges | {name: self.counters.get(name) for name in COUNTERS}

    @property
    def fullest_usage(self) -> float:
        return max([self.usage, *self.other_pools.values()])

    @property
    def hit_rate(self) -> float | None:
        return hit_rate(
            self.counters.get("cached_tokens"),
            self.counters.get("prompt_tokens"),
            self.reported_hit_rate,
        )


def hit_rate(cached_tokens: int | None, prompt_tokens: int | None, reported: float | None = None) -> float | None:
    if cached_tokens is None or prompt_tokens is None:
        return reported
    # An engine may count a prompt and its hit on either side of a reading.
    return min(1, cached_tokens / prompt_tokens) if prompt_tokens else None


def read_occupancy(occupancy: Mapping[str, Any], engine: str = "", started_s: float | None = None) -> Reading:
    """A reading of our own engine."""
    blocks, host_blocks = occupancy["total_blocks"], occupancy["host_total_blocks"]
    return Reading(
        usage=occupancy["active_blocks"] / blocks,
        running=occupancy["running"],
        waiting=occupancy["waiting"],
        cached_usage=occupancy["cached_blocks"] / blocks,
        host_usage=occupancy["host_used_blocks"] / host_blocks if host_blocks else None,
        pool_size=blocks,
        host_pool_size=host_blocks,
        counters={name: occupancy[name] for name in COUNTERS},
        engine=engine,
        started_s=started_s,
    )


def combine(readings: Sequence[Reading]) -> Reading:
    """Several engines as one: shares are weighed by the pools' sizes, and counts add up.

    Of the other pools, whose sizes are not known, the fullest stands for all.
    """
    if len(readings) == 1:
        return readings[0]
    weights = [reading.pool_size or 1 for reading in readings]
    host_weights = [reading.host_pool_size or 1 for reading in readings]

    def share(name: str, weights: Sequence[int]) -> float | None:
        values = [getattr(reading, name) for reading in readings]
        return None if None in values else fmean(values, weights)

    counters: Counter[str] = Counter()
    other_pools: dict[str, float] = {}
    for reading in readings:
        counters.update(reading.counters)
        for name, usage in reading.other_pools.items():
            other_pools[name] = max(usage, other_pools.get(name, 0))
    return Reading(
        usage=fmean([reading.usage for reading in readings], weights),
        running=sum(reading.running for reading in readings),
        waiting=sum(reading.waiting for reading in readings),
        cached_usage=share("cached_usage", weights),
        host_usage=share("host_usage", host_weights),
        reported_hit_rate=share("reported_hit_rate", weights),
        other_pools=other_pools,
        counters=dict(counters),
    )
