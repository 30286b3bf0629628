"""One sample of every workload that reports, in a fixed number of queries."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from django.db import transaction
from django.db.models import Q

from kvdash.fleet.history.counters import LONGEST_GAP_S, increase
from kvdash.fleet.history.queries import FIGURES, series_ids
from kvdash.fleet.history.readings import combine
from kvdash.fleet.history.tiers import FINEST
from kvdash.fleet.models import Sample, Series
from kvdash.fleet.workloads import Workload, read_workloads
from kvdash_inference.metrics.histogram import is_latency_counter
from kvdash_inference.metrics.reading import Reading


@transaction.atomic
def take_samples(now_s: float) -> None:
    """A second call for the same step changes nothing."""
    start_s = FINEST.start_of(now_s)
    workloads = _by_series([workload for workload in read_workloads() if workload.readings])
    # A last sample that lies far ahead was taken by a clock that has since been set back.
    is_due = Q(sampled_s__lt=start_s) | Q(sampled_s__gt=start_s + LONGEST_GAP_S)
    due = list(Series.objects.filter(is_due, pk__in=workloads).select_for_update().order_by("pk"))
    store_samples([advance(series, workloads[series.pk].readings, start_s) for series in due])
    changed = ["sampled_s", "counters", "totals"]
    Series.objects.bulk_create(due, update_conflicts=True, unique_fields=["id"], update_fields=changed)


def store_samples(samples: Sequence[Sample]) -> None:
    """Each replaces the one that its step may have already."""
    step = ["series", "step_s", "start_s"]
    figures = [*FIGURES, "latencies"]
    Sample.objects.bulk_create(samples, update_conflicts=True, unique_fields=step, update_fields=figures)


def sample_figures(risen_by: Mapping[str, int], counted_s: int) -> dict[str, Any]:
    """The fields of a sample whose counters rose by so much in `counted_s`."""
    counts = {name: count for name, count in risen_by.items() if not is_latency_counter(name)}
    latencies = {name: count for name, count in risen_by.items() if count and name not in counts}
    return {**counts, "latencies": latencies or None, "counted_s": counted_s if "requests" in counts else 0}


def _by_series(workloads: Sequence[Workload]) -> dict[int, Workload]:
    """By the id of each one's series, which is created for its first sample."""
    ids = series_ids()
    if unsampled := [workload.key for workload in workloads if workload.key not in ids]:
        new = [Series(**{f"{key.kind}_id": key.id}) for key in unsampled]
        Series.objects.bulk_create(new, ignore_conflicts=True)
        ids = series_ids()
    return {ids[workload.key]: workload for workload in workloads if workload.key in ids}


def advance(series: Series, readings: Sequence[Reading], start_s: int) -> Sample:
    """The next sample. The series moves on to it, and neither is saved."""
    risen = increase(series.counters, series.sampled_s, readings, start_s)
    passed_s = start_s - series.sampled_s
    counted = sample_figures(risen.recently_by, passed_s if abs(passed_s) <= LONGEST_GAP_S else 0)
    totals = Counter(series.totals)
    totals.update({name: count for name, count in risen.by.items() if not is_latency_counter(name)})
    series.sampled_s, series.counters, series.totals = start_s, risen.latest, dict(totals)
    whole = combine(readings)
    return Sample(
        series=series,
        step_s=FINEST.step_s,
        start_s=start_s,
        usage=whole.usage,
        cached_usage=whole.cached_usage,
        host_usage=whole.host_usage,
        running=whole.running,
        waiting=whole.waiting,
        reported_hit_rate=whole.reported_hit_rate,
        replicas=len({reading.replica for reading in readings}),
        peak_usage=max(reading.fullest_usage for reading in readings),
        peak_total_usage=sum(reading.fullest_usage for reading in readings),
        peak_running=whole.running,
        peak_waiting=whole.waiting,
        restarts=risen.restarts,
        **counted,
    )
