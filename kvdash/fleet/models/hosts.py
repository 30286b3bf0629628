from collections import Counter
from datetime import timedelta

from django.apps import apps
from django.core.validators import RegexValidator
from django.db import connection, models
from django.db.models import OuterRef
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
# However brief a restart of PostgreSQL, a worker may sit out its pool's whole time-out before it
# connects again.
ALL_BACK_AFTER = timedelta(seconds=15)


class HostQuerySet(models.QuerySet["Host"]):
    """These go by the database's clock, so that a worker's wrong clock cannot move replicas."""

    def reporting(self) -> "HostQuerySet":
        return self.filter(has_left=False, reported_at__gt=Now() - SILENT_AFTER)

    def silent(self) -> "HostQuerySet":
        return self.filter(reported_at__lte=Now() - SILENT_AFTER)

    def steady(self) -> "HostQuerySet":
        """After a database outage, the first host that is back must not take every replica."""
        hosts = self.reporting().filter(reporting_since__lt=Now() - SILENT_AFTER)
        if connection.vendor != "postgresql":
            return hosts
        up_since = models.Func(
            function="pg_postmaster_start_time",
            output_field=models.DateTimeField(),
        )
        return hosts.filter(LessThan(up_since, Now() - ALL_BACK_AFTER))

    def with_claims(self) -> "HostQuerySet":
        replicas = apps.get_model("fleet.Replica").objects.only("host", "claims")
        neighbours = Host.objects.neighbours_of(OuterRef("pk"), OuterRef("machine_id"))
        hosts = self.annotate(has_neighbours=models.Exists(neighbours))
        return hosts.prefetch_related(models.Prefetch("replicas", replicas))

    def neighbours_of(self, pk: object, machine_id: object) -> "HostQuerySet":
        return self.filter(machine_id=machine_id).exclude(machine_id="").exclude(pk=pk)


class Host(models.Model):
    """A worker and what it offers. Its devices are one column, so that a report is one write."""

    name = models.CharField(
        max_length=100,
        unique=True,
        validators=[
            RegexValidator(r"\A\w[\w.-]*\Z", "Use letters, digits, dots, dashes and underscores."),
        ],
    )
    worker_key = models.CharField(max_length=64)
    machine_id = models.CharField(max_length=255, blank=True, db_index=True)
    """Shared by the workers of one machine. It is blank until a worker of 0.1.0 is upgraded."""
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

    has_neighbours = True
    """`with_claims` finds out, which spares most hosts a query."""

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

    @property
    def working_devices(self) -> list[HostDevice]:
        return [device for device in self.offered_devices if not device.lost]

    @cached_property
    def claimed(self) -> Counter[str]:
        """The bytes that have been promised on its machine, by device."""
        replicas = list(self.replicas.all())
        if self.has_neighbours:
            nearby = apps.get_model("fleet.Replica").objects.filter(host__in=self.neighbours)
            replicas += nearby.exclude(wanted=False, host__in=Host.objects.silent()).only("claims")
        return sum((Counter(replica.claims) for replica in replicas), Counter())

    @property
    def machine(self) -> str:
        return self.machine_id or self.name

    @property
    def neighbours(self) -> HostQuerySet:
        """The other workers on its machine."""
        return Host.objects.neighbours_of(self.pk, self.machine_id)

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
