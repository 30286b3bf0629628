from datetime import timedelta

from django.db import models
from django.urls import reverse
from django.utils import timezone

from kvdash.audits.declared.schedule import Schedule

OVERDUE_AFTER = timedelta(minutes=10)
# For each kind of workload, the field with the patterns of names that an audit covers.
PATTERN_FIELDS = {"deployment": "deployments", "server": "servers"}


class AuditQuerySet(models.QuerySet["Audit"]):
    def with_last_run(self) -> models.QuerySet["Audit"]:
        """While nothing runs an audit that is due, its last result says nothing of today."""
        is_late = models.Q(next_run_at__lt=timezone.now() - OVERDUE_AFTER)
        overdue = models.When(is_late, then=models.Value("overdue"))
        finished = Run.objects.filter(audit=models.OuterRef("pk"), finished_at__isnull=False)
        last = finished.order_by("-pk")[:1]
        return self.annotate(
            last_status=models.Case(overdue, default=models.Subquery(last.values("status"))),
            last_run_at=models.Subquery(last.values("finished_at")),
        )


class Audit(models.Model):
    name = models.CharField(max_length=200, unique=True)
    cron = models.CharField(max_length=200)
    time_zone = models.CharField(max_length=64)
    enabled = models.BooleanField(default=True)
    policy = models.JSONField(default=dict, blank=True)
    deployments = models.JSONField(default=list, blank=True)
    servers = models.JSONField(default=list, blank=True)
    manifests = models.JSONField(default=list, blank=True)
    next_run_at = models.DateTimeField(null=True, blank=True)
    """Null while it is off."""

    objects = AuditQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("audits:audit", args=[self.pk])

    @property
    def patterns(self) -> dict[str, list[str]]:
        return {kind: getattr(self, field) for kind, field in PATTERN_FIELDS.items()}

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.cron, self.time_zone)


class Pair(models.Model):
    """A model on some hardware, which need not run anywhere."""

    audit = models.ForeignKey(Audit, on_delete=models.CASCADE, related_name="pairs")
    name = models.CharField(max_length=200)
    request = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["audit", "name"], name="one_pair_of_a_name")]

    def __str__(self) -> str:
        return self.name


class Run(models.Model):
    class Trigger(models.TextChoices):
        SCHEDULE = "schedule"
        MISSED = "missed"
        MANUAL = "manual"
        RECHECK = "recheck"

    audit = models.ForeignKey(Audit, on_delete=models.CASCADE, related_name="runs")
    trigger = models.CharField(max_length=10, choices=Trigger)
    due_at = models.DateTimeField(default=timezone.now)
    status = models.CharField(max_length=10, default="queued")
    """queued, running, then healthy, findings, incomplete, empty or failed."""
    claimable_at = models.DateTimeField(default=timezone.now)
    """When a worker may take it; and once one has, when that worker is given up for dead."""
    attempts = models.PositiveIntegerField(default=0)
    finished_at = models.DateTimeField(null=True, blank=True)
    target_count = models.PositiveIntegerField(default=0)
    finding_count = models.PositiveIntegerField(default=0)
    change_count = models.PositiveIntegerField(default=0)
    changes = models.JSONField(default=list, blank=True)
    targets = models.JSONField(default=list, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["audit"], condition=models.Q(finished_at=None), name="one_run_at_a_time")
        ]

    def __str__(self) -> str:
        return f"run {self.pk} of {self.audit}"

    def get_absolute_url(self) -> str:
        return reverse("audits:run", args=[self.pk])
