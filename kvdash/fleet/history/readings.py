"""Readings of our own engine, and several readings as one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from kvdash_inference.metrics.reading import COUNTERS, Reading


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
        counters={name: occupancy[name] for name in COUNTERS} | occupancy.get("request_counters", {}),
        engine=engine,
        replica=engine,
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
