"""One sample of everything that reports, in a fixed number of queries."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from django.db import transaction

from kvdash.fleet.history.counters import increase
from kvdash.fleet.history.readings import Reading, combine, read_occupancy
from kvdash.fleet.history.tiers import FINEST, MINUTE_S
from kvdash.fleet.models import Host, Replica, Sample, Series, WatchedServer

# What a counter rose by over a longer gap cannot be placed in time, so it enters the totals and no sample.
LONGEST_GAP_S = MINUTE_S

Key = tuple[int | None, int | None]
"""A deployment's id or a watched server's."""


@transaction.atomic
def take_samples(now_s: float) -> None:
    """A second call for the same step changes nothing."""
    start_s = FINEST.start_of(now_s)
    readings = current_readings()
    due = [series for series in _locked_series(set(readings)) if series.sampled_s < start_s]
    samples = [_advance(series, readings[series.deployment_id, series.server_id], start_s) for series in due]
    Sample.objects.bulk_create(samples)
    changed = ["sampled_s", "counters", "totals"]
    Series.objects.bulk_create(due, update_conflicts=True, unique_fields=["id"], update_fields=changed)


def current_readings() -> dict[Key, list[Reading]]:
    """Of every engine that is known to run now."""
    readings: defaultdict[Key, list[Reading]] = defaultdict(list)
    replicas = Replica.objects.filter(
        state=Replica.State.RUNNING, host__in=Host.objects.reporting(), deployment__is_verification=False
    )
    for pk, deployment, occupancy, started_at in replicas.values_list("pk", "deployment", "occupancy", "started_at"):
        if occupancy:
            started_s = started_at.timestamp() if started_at else None
            readings[deployment, None].append(read_occupancy(occupancy, str(pk), started_s))
    for server in WatchedServer.objects.answering().only("engines"):
        readings[None, server.pk] = server.readings
    return dict(readings)


def _locked_series(keys: set[Key]) -> Iterator[Series]:
    missing = keys - set(Series.objects.values_list("deployment", "server"))
    new = [Series(deployment_id=deployment, server_id=server) for deployment, server in missing]
    Series.objects.bulk_create(new, ignore_conflicts=True)
    for series in Series.objects.select_for_update().order_by("pk"):
        if (series.deployment_id, series.server_id) in keys:
            yield series


def _advance(series: Series, readings: list[Reading], start_s: int) -> Sample:
    risen = increase(series.counters, series.sampled_s, readings)
    follows_a_gap = start_s - series.sampled_s > LONGEST_GAP_S
    totals = Counter(series.totals)
    totals.update(risen.by)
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
        peak_usage=max(reading.usage for reading in readings),
        peak_running=whole.running,
        peak_waiting=whole.waiting,
        restarts=risen.restarts,
        **(dict.fromkeys(risen.by, 0) if follows_a_gap else risen.by),
    )
