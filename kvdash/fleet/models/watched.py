from datetime import timedelta

from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property

from kvdash.fleet.discovery.pods import PodStatus
from kvdash.fleet.history.readings import combine
from kvdash.fleet.models.sources import DiscoverySource
from kvdash.profiles.models import one_line
from kvdash_inference.metrics.facts import Facts
from kvdash_inference.metrics.reading import Reading

STALE_AFTER = timedelta(seconds=20)


class WatchedServer(models.Model):
    """A server that someone else runs: one at a `url`, or the pods of a service that a `source` has found.

    No page or endpoint shows `api_key`.
    """

    name = models.CharField(max_length=100, unique=True, validators=[one_line])
    url = models.CharField(max_length=500, blank=True)
    api_key = models.CharField(max_length=500, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    # What a server does not say of itself, for the comparison with a check
    gpu = models.CharField(max_length=100, blank=True)
    gpu_count = models.PositiveIntegerField(default=1)
    model = models.CharField(max_length=500, blank=True, validators=[one_line])
    enforce_eager = models.BooleanField(null=True, blank=True)

    # What it last said. A failed scrape leaves these as they were.
    engine = models.CharField(max_length=10, blank=True)
    metrics_facts = models.JSONField(default=dict, blank=True)
    described_facts = models.JSONField(default=dict, blank=True)
    """From its other endpoints, which are asked less often."""
    engines = models.JSONField(default=list, blank=True)
    """A reading of each engine behind the URL."""
    scraped_at = models.DateTimeField(null=True, blank=True)
    described_at = models.DateTimeField(null=True, blank=True)
    problem = models.TextField(blank=True)
    """Why the last scrape failed."""

    # Of a discovered service
    source = models.ForeignKey(DiscoverySource, null=True, blank=True, on_delete=models.CASCADE, related_name="servers")
    source_key = models.CharField(max_length=500, blank=True)
    """Its namespace and name there."""
    pods = models.JSONField(default=list, blank=True)
    declared = models.JSONField(null=True, blank=True)
    """What the spec starts, of the pod that its facts are from."""
    capacity = models.JSONField(null=True, blank=True)
    """As it last was outside a rollout."""
    backfill = models.JSONField(null=True, blank=True)
    """How far back its history has been brought in. Null once all of it has."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["source", "source_key"], name="one_server_a_service")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("watching:server", args=[self.pk])

    @cached_property
    def facts(self) -> Facts:
        return Facts(**self.described_facts) | Facts(**self.metrics_facts)

    @cached_property
    def readings(self) -> list[Reading]:
        return [Reading(**engine) for engine in self.engines]

    @cached_property
    def last_reading(self) -> Reading | None:
        return combine(self.readings) if self.engines else None

    @cached_property
    def pod_statuses(self) -> list[PodStatus]:
        return [PodStatus(**pod) for pod in self.pods]

    @property
    def is_from_prometheus(self) -> bool:
        return bool(self.source_id and self.engine and not self.declared)

    @property
    def has_spec(self) -> bool:
        """Whether its pods' spec tells its command."""
        return self.declared is not None and "error" not in self.declared

    @property
    def card(self) -> str:
        return self.gpu or (self.declared or {}).get("gpu", "")

    @property
    def replicas(self) -> int:
        return self.capacity["pods"] if self.capacity else 1

    @property
    def state(self) -> str:
        if self.source_id and not self.problem and not any(pod.answers for pod in self.pod_statuses):
            return "starting" if any(pod.state == "starting" for pod in self.pod_statuses) else "stopped"
        if self.scraped_at is None:
            return "unreachable" if self.problem else "waiting"
        # A time far ahead was written by a clock that has since been set back.
        is_old = abs(timezone.now() - self.scraped_at) > STALE_AFTER
        return "stale" if self.problem or is_old else "online"
