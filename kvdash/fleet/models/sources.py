from datetime import timedelta

from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property

from kvdash.fleet.discovery.pods import FoundPod
from kvdash.profiles.models import one_line

SILENT_AFTER = timedelta(minutes=1)


class DiscoverySource(models.Model):
    """A cluster or a Prometheus, with which watched servers come and go. No page or endpoint shows `token`."""

    class Kind(models.TextChoices):
        KUBERNETES = "kubernetes"
        PROMETHEUS = "prometheus"

    name = models.CharField(max_length=100, unique=True, validators=[one_line])
    kind = models.CharField(max_length=20, choices=Kind)
    url = models.CharField(max_length=500)
    username = models.CharField(max_length=200, blank=True, validators=[one_line])
    token = models.CharField(max_length=8192, blank=True)
    ca_certificate = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    # Which pods, and which of them make one service
    namespaces = models.JSONField(default=list, blank=True)
    selector = models.CharField(max_length=1000, blank=True, validators=[one_line])
    group_by = models.CharField(max_length=317, blank=True)

    listing = models.JSONField(default=list, blank=True)
    """The pods that it last listed. A failed listing leaves them as they were."""
    listed_at = models.DateTimeField(null=True, blank=True)
    problem = models.TextField(blank=True)
    """Why the last listing failed."""
    busy_until = models.DateTimeField(null=True, blank=True)
    """Set during a round, so that a slow source holds one thread and no more."""

    class Meta:
        verbose_name = "source"

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("discovery:source", args=[self.pk])

    @cached_property
    def pods(self) -> list[FoundPod]:
        return [FoundPod(**pod) for pod in self.listing]

    @cached_property
    def server_pod_count(self) -> int:
        keys = set(self.servers.values_list("source_key", flat=True))
        return sum(str(pod.key) in keys for pod in self.pods)

    @property
    def other_pod_count(self) -> int:
        """They match the selector, and start no engine that can be watched."""
        return len(self.pods) - self.server_pod_count

    @property
    def state(self) -> str:
        if self.listed_at is None:
            return "unreachable" if self.problem else "waiting"
        is_old = abs(timezone.now() - self.listed_at) > SILENT_AFTER
        return "stale" if self.problem or is_old else "online"
