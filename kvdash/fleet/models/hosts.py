from collections import Counter
from datetime import timedelta

from django.apps import apps
from django.core.validators import RegexValidator
from django.db import connection, models
from django.db.models.functions import Now
from django.db.models.lookups import LessThan
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property

from kvdash.fleet.devices import HostDevice

REPORT_EVERY = timedelta(seconds=2)
SILENT_AFTER = timedelta(seconds=7)
# A longer gap between two reports ends a host's unbroken run of them.
BREAK_AFTER = timedelta(seconds=5.5)
# However brief a restart of PostgreSQL, a worker may sit out its pool's whole time-out before it connects again.
ALL_BACK_AFTER = timedelta(seconds=15)


class HostQuerySet(models.QuerySet["Host"]):
    """These go by the database's clock, as reports do, so that a worker's wrong clock cannot move replicas."""

    def reporting(self) -> "HostQuerySet":
        return self.filter(has_left=False, reported_at__gt=Now() - SILENT_AFTER)

    def steady(self) -> "HostQuerySet":
        """After an outage of the database all hosts look silent, and the first one back must not take every replica."""
        hosts = self.reporting().filter(reporting_since__lt=Now() - SILENT_AFTER)
        if connection.vendor != "postgresql":
            return hosts
        up_since = models.Func(function="pg_postmaster_start_time", output_field=models.DateTimeField())
        return hosts.filter(LessThan(up_since, Now() - ALL_BACK_AFTER))

    def with_claims(self) -> "HostQuerySet":
        replicas = apps.get_model("fleet.Replica").objects.only("host", "claims")
        return self.prefetch_related(models.Prefetch("replicas", replicas))


class Host(models.Model):
    """A machine that runs a worker. Its devices are one column, so that a report is one write."""

    name = models.CharField(
        max_length=100,
        unique=True,
        validators=[RegexValidator(r"\A\w[\w.-]*\Z", "Use letters, digits, dots, dashes and underscores.")],
    )
    worker_key = models.CharField(max_length=64)
    address = models.CharField(max_length=255)
    offers_cpu = models.BooleanField(default=False)
    reported_devices = models.JSONField(default=list, blank=True)
    gpu_count = models.PositiveIntegerField(default=0)
    folders = models.JSONField(default=dict, blank=True)
    """For each local folder that a deployment wants, whether the host has its weights."""
    problem = models.TextField(blank=True)
    is_draining = models.BooleanField(default=False)
    has_left = models.BooleanField(default=False)
    """Its worker was asked to stop."""
    reported_at = models.DateTimeField(default=timezone.now)
    reporting_since = models.DateTimeField(default=timezone.now)

    objects = HostQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("fleet:host", args=[self.pk])

    @cached_property
    def devices(self) -> list[HostDevice]:
        """The GPUs, then the host's own memory."""
        return [HostDevice.from_json(device) for device in self.reported_devices]

    @property
    def offered_devices(self) -> list[HostDevice]:
        return [device for device in self.devices if self.offers_cpu or not device.device.is_cpu]

    @cached_property
    def claimed(self) -> Counter[str]:
        """The bytes that its replicas have been promised, by device."""
        return sum((Counter(replica.claims) for replica in self.replicas.all()), Counter())

    @property
    def queue(self) -> str:
        return f"host.{self.name}"

    @property
    def is_silent(self) -> bool:
        return timezone.now() - self.reported_at > SILENT_AFTER

    @property
    def state(self) -> str:
        if self.has_left:
            return "stopped"
        if self.is_silent:
            return "silent"
        if self.problem:
            return "broken"
        return "draining" if self.is_draining else "online"
