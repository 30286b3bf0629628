"""Rolling samples up into coarser ones, and expiring the old."""

from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from django.db import transaction
from django.db.models import F, FloatField, Max, Sum

from kvdash.fleet.history.readings import COUNTERS
from kvdash.fleet.history.tiers import TIERS, Tier
from kvdash.fleet.models import Event, Sample

MEANS = ("usage", "cached_usage", "host_usage", "running", "waiting", "reported_hit_rate")
PEAKS = ("peak_usage", "peak_running", "peak_waiting")
SUMS = (*COUNTERS, "restarts", "readings")
FIGURES = (*MEANS, *PEAKS, *SUMS)


def merged() -> dict[str, Any]:
    """Aggregates that make one sample of many. Django lets none have its field's name; `unmerge` gives that back."""
    means = {name: Sum(F(name) * F("readings"), output_field=FloatField()) / Sum("readings") for name in MEANS}
    figures = means | {name: Max(name) for name in PEAKS} | {name: Sum(name) for name in SUMS}
    return {f"merged_{name}": aggregate for name, aggregate in figures.items()}


def unmerge(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: row[f"merged_{name}"] for name in FIGURES}


@transaction.atomic
def roll_up(now_s: float) -> None:
    """Safe to repeat, and to run after any pause: a sample expires only once a coarser one holds it."""
    for finer, coarser in pairwise(TIERS):
        _merge(finer, coarser)
    for tier, coarser in zip(TIERS, (*TIERS[1:], TIERS[-1]), strict=True):
        # Whole coarser steps expire at once, so that none is ever merged again from a part of its samples.
        Sample.objects.filter(step_s=tier.step_s, start_s__lt=coarser.start_of(now_s - tier.kept_s)).delete()
    Event.objects.filter(created_at__lt=datetime.fromtimestamp(now_s - TIERS[-1].kept_s, UTC)).delete()


def _merge(finer: Tier, coarser: Tier) -> None:
    """The newest coarser step may have been merged while it was still filling, so it is merged again."""
    newest_s = Sample.objects.filter(step_s=coarser.step_s).aggregate(newest=Max("start_s", default=0))["newest"]
    rows = (
        Sample.objects.filter(step_s=finer.step_s, start_s__gte=newest_s)
        .values("series", step=F("start_s") / coarser.step_s)
        .annotate(**merged())
    )
    samples = [
        Sample(series_id=row["series"], step_s=coarser.step_s, start_s=row["step"] * coarser.step_s, **unmerge(row))
        for row in rows
    ]
    unique = ["series", "step_s", "start_s"]
    Sample.objects.bulk_create(samples, update_conflicts=True, unique_fields=unique, update_fields=FIGURES)
