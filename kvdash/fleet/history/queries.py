"""Reading the past back: whole, for audits and alerts."""

from collections import defaultdict
from dataclasses import dataclass

from django.db.models import QuerySet

from kvdash.fleet.history.readings import hit_rate
from kvdash.fleet.history.services.rollup import merged, unmerge
from kvdash.fleet.history.services.sampling import Key
from kvdash.fleet.history.tiers import FINEST, TIERS, Tier, tier_for
from kvdash.fleet.models import Deployment, Sample, WatchedServer

Subject = Deployment | WatchedServer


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
    peak_usage: float
    peak_running: float
    peak_waiting: float
    preemptions: int | None
    prompt_tokens: int | None
    cached_tokens: int | None
    host_cached_tokens: int | None
    restarts: int

    @property
    def observed_s(self) -> int:
        return self.readings * FINEST.step_s

    @property
    def hit_rate(self) -> float | None:
        return hit_rate(self.cached_tokens, self.prompt_tokens, self.reported_hit_rate)


def key_of(subject: Subject) -> Key:
    return (subject.pk, None) if isinstance(subject, Deployment) else (None, subject.pk)


def samples_of(subject: Subject, tier: Tier, since_s: float) -> QuerySet[Sample]:
    deployment, server = key_of(subject)
    return _since(tier, since_s).filter(series__deployment=deployment, series__server=server).order_by("start_s")


def summaries(span_s: float, now_s: float) -> dict[Key, Summary]:
    """The last `span_s` of every subject that reported in it."""
    rows = _since(tier_for(span_s), now_s - span_s).values("series__deployment", "series__server").annotate(**merged())
    return {(row["series__deployment"], row["series__server"]): Summary(**unmerge(row)) for row in rows}


def hourly_peaks(span_s: float, now_s: float) -> dict[Key, list[tuple[int, float]]]:
    """For every subject, each hour's start and the fullest that its cache was in that hour."""
    peaks: defaultdict[Key, list[tuple[int, float]]] = defaultdict(list)
    rows = _since(TIERS[-1], now_s - span_s).order_by("start_s")
    read = ("series__deployment", "series__server", "start_s", "peak_usage")
    for deployment, server, start_s, peak in rows.values_list(*read):
        peaks[deployment, server].append((start_s, peak))
    return dict(peaks)


def _since(tier: Tier, since_s: float) -> QuerySet[Sample]:
    return Sample.objects.filter(step_s=tier.step_s, start_s__gte=tier.start_of(since_s))
