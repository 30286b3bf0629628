"""The requests of the past: their rate, their lengths and their latencies."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from django.db.models import F, Max, Sum

from kvdash.fleet.history.queries import merged_latencies, recent_samples, series_ids
from kvdash.fleet.history.tiers import COARSEST, DAY_S, tier_for
from kvdash.fleet.models import Sample
from kvdash.fleet.workloads import WorkloadKey
from kvdash_inference.advice.promise import BusyHour
from kvdash_inference.metrics.reading import REQUEST_COUNTERS
from kvdash_inference.metrics.request_stats import RequestStats

REQUEST_SUMS = ("counted_s", *REQUEST_COUNTERS, "prompt_tokens", "cached_tokens")
REQUEST_FIGURES = (*REQUEST_SUMS, "latencies")


def request_stats_of(row: Any) -> RequestStats:
    """Of a sample, or of a row that has its `REQUEST_FIGURES`."""
    return RequestStats(**{name: getattr(row, name) for name in REQUEST_SUMS}, latencies=row.latencies or {})


def request_stats_together(rows: Sequence[Any]) -> RequestStats:
    """Of samples that have all counted their requests."""
    if len(rows) == 1:
        return request_stats_of(rows[0])
    sums = {name: sum(getattr(row, name) or 0 for row in rows) for name in REQUEST_SUMS}
    latencies = merged_latencies((None, row.latencies) for row in rows)
    return RequestStats(**sums, latencies=latencies.get(None, {}))


def request_stats(span_s: float, now_s: float) -> dict[WorkloadKey, RequestStats]:
    """The last `span_s` of every workload that reported in it."""
    samples = recent_samples(tier_for(span_s), span_s, now_s)
    # A Prometheus brings a whole scrape interval's requests at once, so one step too many would inflate a rate.
    newest_s = samples.aggregate(newest=Max("start_s"))["newest"] or 0
    samples = samples.filter(start_s__gt=newest_s - span_s)
    latencies = merged_latencies(samples.filter(latencies__isnull=False).values_list("series", "latencies").iterator())
    by_series = {
        pk: RequestStats(**dict(zip(REQUEST_SUMS, sums, strict=True)), latencies=latencies.get(pk, {}))
        for pk, *sums in samples.values_list("series").annotate(*[Sum(name) for name in REQUEST_SUMS])
    }
    return {key: by_series[pk] for key, pk in series_ids().items() if pk in by_series}


def busy_hours(
    days: int, now_s: float, only: Collection[WorkloadKey] | None = None
) -> dict[WorkloadKey, dict[int, BusyHour]]:
    """Each day's hour with the most tokens in a minute. Day 0 is the last 24 hours, and -1 those before."""
    hours = recent_samples(COARSEST, days * DAY_S, now_s).filter(
        counted_s__gt=0, requests__gt=0, peak_request_rate__gt=0
    )
    ids = {key: pk for key, pk in series_ids().items() if only is None or key in only}
    if only is not None:
        hours = hours.filter(series__in=ids.values())
    tokens_s = F("peak_request_rate") * (F("input_tokens") + F("output_tokens")) / F("requests")
    quietest_first = hours.order_by(tokens_s.asc(nulls_first=True)).values_list("series", "start_s", "pk")
    busiest = {(series_id, -int((now_s - start_s) // DAY_S)): pk for series_id, start_s, pk in quietest_first}
    samples = Sample.objects.only("peak_request_rate", "replicas", *REQUEST_FIGURES).in_bulk(busiest.values())
    by_series: defaultdict[int, dict[int, BusyHour]] = defaultdict(dict)
    for (series_id, day), pk in busiest.items():
        if sample := samples.get(pk):
            stats, peak_rate = request_stats_of(sample), sample.peak_request_rate or 0
            mean_rate = min(stats.request_rate or 0, peak_rate)
            by_series[series_id][day] = BusyHour(stats, mean_rate, peak_rate, round(sample.replicas))
    return {key: by_series[pk] for key, pk in ids.items() if pk in by_series}
