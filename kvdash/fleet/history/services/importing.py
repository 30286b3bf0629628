"""Readings from the past, stored as if they had been sampled then."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from django.db import transaction

from kvdash.fleet.history.services.rollup import merge, set_peak_rate
from kvdash.fleet.history.services.sampling import advance, store_samples
from kvdash.fleet.history.tiers import FINEST, TIERS
from kvdash.fleet.models import Sample, Series
from kvdash.fleet.workloads import WorkloadKey
from kvdash_inference.metrics.reading import Reading


@transaction.atomic
def import_readings(key: WorkloadKey, times_s: range, readings: Mapping[int, Sequence[Reading]]) -> None:
    """`times_s` has a tier's step. A reading stands for the step before it, so the first only sets the counters."""
    if not readings:
        return
    owner: dict[str, Any] = {f"{key.kind}_id": key.id}
    series, _ = Series.objects.get_or_create(**owner)
    replayed = Series(pk=series.pk)  # The stored one has the counters of the present.
    samples = [advance(replayed, readings[time_s], time_s - times_s.step) for time_s in sorted(readings)]
    for sample in samples:
        sample.step_s, sample.readings = times_s.step, times_s.step // FINEST.step_s
        set_peak_rate(sample)
    store_samples([sample for sample in samples if sample.start_s >= times_s[0]])
    for finer, coarser in pairwise(tier for tier in TIERS if tier.step_s >= times_s.step):
        whole_steps = coarser.start_of(times_s[0]), coarser.start_of(times_s[-1] - 1) + coarser.step_s - 1
        merge(Sample.objects.filter(series=series, step_s=finer.step_s, start_s__range=whole_steps), coarser)
