"""Workloads that have just served a steady load. Only such a load says how long their steps take."""

from collections import defaultdict
from collections.abc import Sequence
from math import sqrt
from statistics import fmean
from typing import NamedTuple

from kvdash.fleet.history.queries import series_ids
from kvdash.fleet.history.requests import request_stats_together
from kvdash.fleet.history.tiers import MINUTE_S
from kvdash.fleet.models import Sample
from kvdash.fleet.workloads import WorkloadKey
from kvdash_inference.metrics.request_stats import RequestStats

MINUTES = 5
FEWEST_REQUESTS = 30
# Beside what chance explains, a minute's rate may be off the mean by this share.
_MOST_SWING = 0.2
# With more waiting than this, the rate that finishes is not the one that arrives.
_MOST_WAITING_SHARE = 0.1


class SteadyLoad(NamedTuple):
    stats: RequestStats
    replicas: float
    since_s: int


def steady_loads(now_s: float) -> dict[WorkloadKey, SteadyLoad]:
    """Of the last whole minutes that are sure to have been rolled up."""
    end_s = (int(now_s) // MINUTE_S - 1) * MINUTE_S
    samples = Sample.objects.filter(step_s=MINUTE_S, start_s__range=(end_s - MINUTES * MINUTE_S, end_s - 1))
    by_series = defaultdict(list)
    for sample in samples.filter(requests__gt=0, counted_s__gt=0):
        by_series[sample.series_id].append(sample)
    return {key: _steady_load(by_series[pk]) for key, pk in series_ids().items() if _is_steady(by_series[pk])}


def _is_steady(minutes: Sequence[Sample]) -> bool:
    if len(minutes) < MINUTES or any(each.preemptions or each.restarts for each in minutes):
        return False
    counts = [(each.requests or 0) * MINUTE_S / each.counted_s for each in minutes]
    mean = fmean(counts)
    is_even = all(abs(count - mean) <= _MOST_SWING * mean + 2 * sqrt(mean) for count in counts)
    keeps_up = all(each.waiting <= 1 + _MOST_WAITING_SHARE * each.running for each in minutes)
    has_same_replicas = len({each.replicas for each in minutes}) == 1
    return is_even and keeps_up and has_same_replicas and sum(counts) >= FEWEST_REQUESTS


def _steady_load(minutes: Sequence[Sample]) -> SteadyLoad:
    return SteadyLoad(request_stats_together(minutes), minutes[0].replicas, min(each.start_s for each in minutes))
