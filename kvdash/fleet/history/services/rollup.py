"""Rolling samples up into coarser ones, and expiring the old."""

from datetime import UTC, datetime
from itertools import pairwise

from django.db import transaction
from django.db.models import F, Max, QuerySet

from kvdash.fleet.history.queries import aggregated_figures, aggregates, merged_latencies
from kvdash.fleet.history.services.sampling import store_samples
from kvdash.fleet.history.tiers import COARSEST, DAY_S, MINUTE_S, TIERS, Tier
from kvdash.fleet.models import Event, Sample
from kvdash.web.retention import trusted_time


@transaction.atomic
def roll_up(now_s: float) -> None:
    """Safe to repeat, and after any pause: a sample expires only once a coarser one holds it."""
    for finer, coarser in pairwise(TIERS):
        # The newest coarser step may have been merged while it was filling, so it is merged again.
        newest_s = _newest_start_s(coarser, now_s) or 0
        merge(Sample.objects.filter(step_s=finer.step_s, start_s__gte=newest_s), coarser)
        # A coarser step's samples expire together, so it is never merged again from a part of them.
        _expire(finer, coarser.start_of(now_s - finer.kept_s))
    trusted_s = trusted_time(Sample.objects.filter(step_s=COARSEST.step_s), "start_s", now_s, DAY_S)
    oldest_s = COARSEST.start_of(trusted_s - COARSEST.kept_s)
    _expire(COARSEST, oldest_s)
    Event.objects.filter(created_at__lt=datetime.fromtimestamp(oldest_s, UTC)).delete()


def merge(unmerged: QuerySet[Sample], coarser: Tier) -> None:
    """`unmerged` must have all the finer samples of each step that it touches."""
    rows = unmerged.values("series", step=F("start_s") / coarser.step_s).annotate(**aggregates())
    timed = unmerged.filter(latencies__isnull=False).values_list("series", "start_s", "latencies").iterator()
    latencies = merged_latencies(((pk, start_s // coarser.step_s), each) for pk, start_s, each in timed)
    samples = [
        Sample(
            series_id=row["series"],
            step_s=coarser.step_s,
            start_s=row["step"] * coarser.step_s,
            latencies=latencies.get((row["series"], row["step"])),
            **aggregated_figures(row),
        )
        for row in rows
    ]
    for sample in samples:
        set_peak_rate(sample)
    store_samples(samples)


def set_peak_rate(sample: Sample) -> None:
    if sample.step_s == MINUTE_S and sample.counted_s:
        # A few seconds of a minute that has only begun are no measure of a peak.
        sample.peak_request_rate = (sample.requests or 0) / max(sample.counted_s, MINUTE_S)


def _expire(tier: Tier, before_s: int) -> None:
    Sample.objects.filter(step_s=tier.step_s, start_s__lt=before_s).delete()


def _newest_start_s(tier: Tier, until_s: float) -> int | None:
    samples = Sample.objects.filter(step_s=tier.step_s, start_s__lte=until_s)
    return samples.aggregate(newest=Max("start_s"))["newest"]
