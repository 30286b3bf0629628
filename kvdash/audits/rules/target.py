"""All that an audit is shown of one deployment, watched server, pair or host."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kvdash.audits.rules.finding import RuleResult
from kvdash_inference.advice.default_engine import with_default_engine
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.promise import BusyHour
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.metrics.request_stats import RequestStats


@dataclass(frozen=True)
class AuditedSetup:
    """What would be started now."""

    request: CheckRequest
    lookup: Lookup
    measurement: Measurement | None = None
    """Another engine's cache, as it reported it."""
    profile: Measured | None = None
    """What our engine measured beside its cache, which holds whatever else is on the device."""
    started: CheckResult | None = None
    change: str = ""
    """What is not as it was at that start."""

    @classmethod
    def of_pair(cls, request: CheckRequest, lookup: Lookup) -> "AuditedSetup":
        request = with_default_engine(request, lookup)
        return cls(request, lookup, lookup.measurement(request))


@dataclass(frozen=True)
class Traffic:
    """The traffic seen. Usages are shares of the cache."""

    hour_usage: float = 0
    hour_preemptions: int = 0
    hour_peak_waiting: float = 0
    week_observed_s: int = 0
    week_peak_usage: float = 0
    week_peak_running: float = 0
    week_preemptions: int = 0
    week_prompt_tokens: int = 0
    week_host_hit_tokens: int | None = None
    """None where no host tier has held anything."""
    daily_peaks: Mapping[int, float] = field(default_factory=dict)
    """By day: 0 is the last 24 hours, and -1 those before."""
    hour_requests: RequestStats | None = None
    busy_hours: Mapping[int, BusyHour] = field(default_factory=dict)
    """The busiest of each day."""


@dataclass(frozen=True)
class Target:
    kind: str
    name: str
    id: int | None = None
    url: str = ""
    read_setup: Callable[[], AuditedSetup] | None = None
    """Called late, since it may fail, and that must not stop the other targets."""
    traffic: Traffic | None = None
    seen: tuple[RuleResult, ...] = ()
    """What needs no check to be found."""

    @property
    def key(self) -> tuple[str, int | str]:
        return self.kind, self.id or self.name


Offers = Sequence[Offer]


def matches(name: str, patterns: Iterable[str]) -> bool:
    """A pattern is a name, or the start of one and `*`. Case does not count."""
    name = name.casefold()
    for pattern in map(str.casefold, patterns):
        if name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern:
            return True
    return False


def renamed_in(patterns: Sequence[str], old: str, new: str, *, keep_old: bool) -> list[str] | None:
    """Patterns that go on covering a target under its new name; None if these do not cover it."""
    if not matches(old, patterns):
        return None
    kept = [each for each in patterns if keep_old or each.casefold() != old.casefold()]
    return kept if matches(new, kept) else [*kept, new]
