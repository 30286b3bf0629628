"""One engine at one moment."""

from dataclasses import dataclass, field
from typing import Any

COUNTERS = ("preemptions", "prompt_tokens", "cached_tokens", "host_cached_tokens")
REQUEST_COUNTERS = ("requests", "input_tokens", "output_tokens")
"""Of the requests that have finished."""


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
    """Since the engine started. `cached_tokens` includes `host_cached_tokens`.

    The buckets of its latency histograms are among them.
    """
    engine: str = ""
    replica: str = ""
    """The pod or the replica that the engine is in, where a workload has several."""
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
