"""Reading the past back, for charts, audits, alerts and /metrics."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db.models import F, FloatField, Max, QuerySet, Sum

from kvdash.fleet.history.tiers import COARSEST, FINEST, Tier, tier_for
from kvdash.fleet.models import Sample, Series
from kvdash.fleet.workloads import KINDS, WorkloadKey
from kvdash_inference.metrics.reading import COUNTERS, REQUEST_COUNTERS

MEANS = ("usage", "cached_usage", "host_usage", "running", "waiting", "reported_hit_rate", "replicas")
PEAKS = ("peak_usage", "peak_total_usage", "peak_running", "peak_waiting", "peak_request_rate")
SUMS = (*COUNTERS, *REQUEST_COUNTERS, "counted_s", "restarts", "readings")
FIGURES = (*MEANS, *PEAKS, *SUMS)

Key = TypeVar("Key")


@dataclass(frozen=True)
class Summary:
    """A span of time as one sample. The fields are `Sample`'s."""

    readings: int
    usage: float
    cached_usage: float | None
    host_usage: float | None
    running: float
    waiting: float
    reported_hit_rate: float | None
    replicas: float
    peak_usage: float
    peak_total_usage: float | None
    peak_running: float
    peak_waiting: float
    peak_request_rate: float | None
    preemptions: int | None
    prompt_tokens: int | None
    cached_tokens: int | None
    host_cached_tokens: int | None
    requests: int | None
    input_tokens: int | None
    output_tokens: int | None
    counted_s: int
    restarts: int

    @property
    def observed_s(self) -> int:
        return self.readings * FINEST.step_s


def aggregates() -> dict[str, Any]:
    """They make one sample of many. Django lets no aggregate have its field's name."""
    weighted = {name: Sum(F(name) * F("readings"), output_field=FloatField()) for name in MEANS}
    figures = {
        **{name: total / Sum("readings") for name, total in weighted.items()},
        **{name: Max(name) for name in PEAKS},
        **{name: Sum(name) for name in SUMS},
    }
    return {f"merged_{name}": aggregate for name, aggregate in figures.items()}


def aggregated_figures(row: Mapping[str, Any]) -> dict[str, Any]:
    """The results of `aggregates`, under their fields' names."""
    return {name: row[f"merged_{name}"] for name in FIGURES}


def merged_latencies(rows: Iterable[tuple[Key, Mapping[str, int] | None]]) -> dict[Key, dict[str, int]]:
    """The histograms of the rows that share a key, added up. No aggregate of SQL's does that."""
    merged: dict[Key, dict[str, int]] = {}
    for key, latencies in rows:
        if latencies:
            counters = merged.setdefault(key, {})
            for name, count in latencies.items():
                counters[name] = counters.get(name, 0) + count
    return merged


def series_ids() -> dict[WorkloadKey, int]:
    return _by_workload("pk")


def counter_totals() -> dict[WorkloadKey, dict[str, int]]:
    return _by_workload("totals")


def samples_of(key: WorkloadKey, tier: Tier, span_s: float, now_s: float) -> QuerySet[Sample]:
    own = {f"series__{key.kind}": key.id}
    return recent_samples(tier, span_s, now_s).filter(**own).order_by("start_s")


def summaries(span_s: float, now_s: float) -> dict[WorkloadKey, Summary]:
    """The last `span_s` of every workload that reported in it."""
    rows = recent_samples(tier_for(span_s), span_s, now_s).values("series").annotate(**aggregates())
    by_series = {row["series"]: Summary(**aggregated_figures(row)) for row in rows}
    return {key: by_series[pk] for key, pk in series_ids().items() if pk in by_series}


def hourly_peaks(span_s: float, now_s: float) -> dict[WorkloadKey, list[tuple[int, float]]]:
    """For every workload, each hour's start and the fullest that its cache was in that hour."""
    by_series = defaultdict(list)
    hours = recent_samples(COARSEST, span_s, now_s).order_by("start_s")
    for series_id, start_s, peak in hours.values_list("series", "start_s", "peak_usage"):
        by_series[series_id].append((start_s, peak))
    return {key: by_series[pk] for key, pk in series_ids().items()}


def _by_workload(field: str) -> dict[WorkloadKey, Any]:
    return {
        WorkloadKey(kind, owner_id): value
        for value, *owner_ids in Series.objects.values_list(field, *KINDS)
        for kind, owner_id in zip(KINDS, owner_ids, strict=True)
        if owner_id is not None
    }


def recent_samples(tier: Tier, span_s: float, now_s: float) -> QuerySet[Sample]:
    """Without those that a clock which ran ahead has left in the future."""
    span = tier.start_of(now_s - span_s), int(now_s) + FINEST.step_s
    return Sample.objects.filter(step_s=tier.step_s, start_s__range=span)
