"""What every kind of workload tells of itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db.models import Model
from django.urls import reverse

from kvdash_inference.metrics.reading import Reading


class WorkloadKey(NamedTuple):
    """It stays the same when the name changes."""

    kind: str
    id: int


@dataclass(frozen=True)
class Mark:
    """A moment that is worth showing on the charts."""

    time_s: float
    kind: str
    message: str


@dataclass(frozen=True)
class Kind:
    name: str
    model: type[Model]
    page: str
    """The name of the address of one workload's page."""
    read: Callable[[], Iterable["Workload"]]
    read_events: Callable[[int, datetime], Iterable[Mark]] = lambda *_: ()
    """One workload's since a time, newest first."""
    counts_restarts: bool = False
    """Whether only its counters show a restart, and no event does."""


@dataclass(frozen=True)
class Workload:
    kind: Kind
    id: int
    name: str
    state: str
    readings: Sequence[Reading]
    """One for each of its engines that is known to run now."""
    outage: str = ""
    """Why it does not serve, though it should. A first start is no outage."""
    pod_failure: str = ""
    """Which of its pods have failed, while others serve."""
    clamp: str = ""
    """How its context was clamped, if it was."""
    has_ended: bool = False
    """It failed for good a short while ago. Only alert rules still look at it."""

    @property
    def key(self) -> WorkloadKey:
        return WorkloadKey(self.kind.name, self.id)

    @property
    def url(self) -> str:
        return reverse(self.kind.page, args=[self.id])

    @property
    def fullest_usage(self) -> float | None:
        """Of its fullest pool, since a request cannot use another engine's cache."""
        return max((reading.fullest_usage for reading in self.readings), default=None)

    @property
    def is_serving(self) -> bool:
        return bool(self.readings) and not self.outage
