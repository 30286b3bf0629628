from collections.abc import Sequence
from typing import Any

from django.db import models
from django.db.models import Case, Q, Value, When
from django.urls import reverse
from django.utils import timezone

from kvdash.audits.models.alerts import AlertRule
from kvdash.audits.models.audits import Audit
from kvdash.audits.rules.alerting import METRICS
from kvdash.audits.rules.finding import SEVERITIES, is_at_least

STATES = ("open", "acknowledged", "silenced", "resolved")


class FindingQuerySet(models.QuerySet["Finding"]):
    def unresolved(self) -> "FindingQuerySet":
        return self.filter(resolved_at=None)

    def about(self, target_kind: str, target_id: int) -> "FindingQuerySet":
        return self.filter(target_kind=target_kind, target_id=target_id)

    def locked(self) -> "FindingQuerySet":
        return self.select_for_update(no_key=True).order_by("pk")

    def save_fields(self, findings: Sequence["Finding"], fields: Sequence[str]) -> None:
        """As `bulk_update`, which is many times slower."""
        Finding.objects.bulk_create(findings, update_conflicts=True, unique_fields=["id"], update_fields=fields)

    def in_state(self, state: str) -> "FindingQuerySet":
        """One of `STATES`, `unresolved` or `all`. A silence is listed as long as it lasts."""
        unresolved, silenced = Q(resolved_at=None), Q(silenced_until__gt=timezone.now())
        conditions = {
            "open": unresolved & ~silenced & Q(acknowledged_by=""),
            "acknowledged": unresolved & ~silenced & ~Q(acknowledged_by=""),
            "silenced": silenced,
            "resolved": ~unresolved,
            "all": Q(),
        }
        return self.filter(conditions.get(state, unresolved))

    def listed(self) -> "FindingQuerySet":
        """`state` and `origin` as columns, so that the database can search and sort by them."""
        state = Case(
            When(resolved_at__isnull=False, then=Value("resolved")),
            When(silenced_until__gt=timezone.now(), then=Value("silenced")),
            When(acknowledged_by="", then=Value("open")),
            default=Value("acknowledged"),
        )
        origin = Case(When(kind__in=METRICS, then=Value("Live alert")), default="source")
        return self.gravest_first().annotate(shown_state=state, origin=origin)

    def gravest_first(self) -> "FindingQuerySet":
        """For a list, so without evidence and remedies. It can be sorted by `rank` again."""
        rank = Case(*(When(severity=name, then=Value(rank)) for rank, name in enumerate(SEVERITIES)))
        return self.defer("evidence", "remedies").alias(rank=rank).order_by(rank.desc(), "-pk")


class Finding(models.Model):
    """Something that is wrong with one target, while it lasts. An alert is a rule's finding."""

    audit = models.ForeignKey(Audit, null=True, blank=True, on_delete=models.SET_NULL, related_name="findings")
    rule = models.ForeignKey(AlertRule, null=True, blank=True, on_delete=models.SET_NULL, related_name="findings")
    source = models.CharField(max_length=200)
    """The audit's or the rule's name, which outlasts it."""
    target_kind = models.CharField(max_length=10)
    target_id = models.BigIntegerField(null=True, blank=True)
    """Null for a name that an audit asks for and nothing has."""
    target = models.CharField(max_length=1024)
    target_url = models.CharField(max_length=100, blank=True)
    kind = models.CharField(max_length=30)
    title = models.CharField(max_length=200)
    severity = models.CharField(max_length=10)
    message = models.TextField()
    evidence = models.JSONField(default=dict, blank=True)
    remedies = models.JSONField(default=list, blank=True)

    opened_at = models.DateTimeField(default=timezone.now)
    resolved_at = models.DateTimeField(null=True, blank=True, db_index=True)
    resolution = models.CharField(max_length=100, blank=True)
    acknowledged_by = models.TextField(blank=True)
    silenced_until = models.DateTimeField(null=True, blank=True, db_index=True)
    announced_as = models.CharField(max_length=10, blank=True)
    """The highest severity that it was let out with. `Incident` says who has heard of it."""
    waits_until = models.DateTimeField(null=True, blank=True, db_index=True)
    """It is not sent before this time, since an alert may tell of the same trouble."""

    objects = FindingQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=[owner, "target_kind", "target_id", "kind"],
                condition=Q(resolved_at=None),
                name=f"once_an_{name}",
            )
            for owner, name in (("audit", "audit"), ("rule", "alert_rule"))
        ]
        indexes = [models.Index(fields=["target_id", "target_kind"], name="findings_by_target")]

    def __str__(self) -> str:
        return f"{self.target}: {self.title}"

    def get_absolute_url(self) -> str:
        return reverse("audits:finding", args=[self.pk])

    @property
    def target_key(self) -> tuple[str, int | str]:
        return self.target_kind, self.target_id or self.target

    @property
    def key(self) -> tuple[tuple[str, int | str], str]:
        return self.target_key, self.kind

    @property
    def is_of_open_pair(self) -> bool:
        return self.target_kind == "pair" and not self.resolved_at

    @property
    def is_silenced(self) -> bool:
        return self.silenced_until is not None and self.silenced_until > timezone.now()

    @property
    def state(self) -> str:
        if self.resolved_at:
            return "resolved"
        if self.is_silenced:
            return "silenced"
        return "acknowledged" if self.acknowledged_by else "open"

    @property
    def is_untold(self) -> bool:
        """Open, and never sent with the severity that it has."""
        was_told = self.announced_as and is_at_least(self.announced_as, self.severity)
        return self.state == "open" and not was_told

    def to_frame(self) -> dict[str, Any]:
        names = ("id", "target_kind", "target_id", "kind", "title", "severity", "state", "source")
        return {"name": self.target, **{name: getattr(self, name) for name in names}}
