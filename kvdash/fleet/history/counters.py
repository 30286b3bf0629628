"""What engines' counters rose by between two samples, though engines restart, come and go."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kvdash.fleet.history.tiers import MINUTE_S
from kvdash_inference.metrics.histogram import is_latency_counter
from kvdash_inference.metrics.reading import Reading

# A load balancer shows its servers by turns, so those out of sight are remembered for a while.
MAX_UNSEEN_ENGINES = 32
# An increase over a longer gap cannot be placed in time, so it enters the totals and no sample.
LONGEST_GAP_S = MINUTE_S

_SEEN_S = "seen_s"
"""Beside the counters of an engine that is out of sight: when it was last sampled."""

Counters = dict[str, int]


@dataclass(frozen=True)
class Increase:
    by: Counters
    recently_by: Counters
    """Without what an engine counted in a long absence."""
    restarts: int
    latest: dict[str, Counters]
    """What to compare the next readings with."""


def _has_fallen(before: Counters, now: Counters) -> bool:
    """Buckets are differences of figures that may have been read a moment apart, so they prove nothing."""
    return any(count < before.get(name, 0) and not is_latency_counter(name) for name, count in now.items())


def increase(previous: Mapping[str, Counters], previous_s: int, readings: Sequence[Reading], now_s: int) -> Increase:
    by, recently_by = Counter[str](), Counter[str]()
    restarts = 0
    latest = {f"{reading.engine}@{reading.started_s}": reading.counters for reading in readings}
    for key, reading in zip(latest, readings, strict=True):
        before = previous.get(key)
        is_recent = abs(now_s - (before or {}).get(_SEEN_S, previous_s)) <= LONGEST_GAP_S
        started_since = reading.started_s is not None and 0 < previous_s <= reading.started_s
        is_new = before is None and started_since
        if is_new or (before and _has_fallen(before, reading.counters)):
            before = dict.fromkeys(reading.counters, 0)
            restarts += any(known.rpartition("@")[0] == reading.engine for known in previous)
        # A counter that is seen for the first time has counted for an unknown time.
        before = reading.counters | (before or {})
        risen = {name: max(0, count - before[name]) for name, count in reading.counters.items()}
        by.update(risen)
        recently_by.update(risen if is_recent else dict.fromkeys(risen, 0))
    unseen = [(key, {_SEEN_S: previous_s} | counters) for key, counters in previous.items() if key not in latest]
    return Increase(dict(by), dict(recently_by), restarts, latest | dict(unseen[:MAX_UNSEEN_ENGINES]))
