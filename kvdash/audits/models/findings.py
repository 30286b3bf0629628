from typing import Any

from django.db import models
from django.db.models import Case, Q, Value, When
from django.urls import reverse
from django.utils import timezone

from kvdash.audits.models.alerts import AlertRule
from kvdash.audits.models.audits import Audit
from kvdash.audits.rules.finding import SEVERITIES, is_at_least

STATES = ("open", "acknowledged", "silenced", "resolved")


class FindingQuerySet(models.QuerySet["Finding"]):
    def unresolved(self) -> "FindingQuerySet":
        return self.filter(resolved_at=None)

    def in_state(self, state: str) -> "FindingQuerySet":
        """One of `STATES`, `unresolved` or `all`."""
        unresolved, silenced = Q(resolved_at=None), Q(silenced_until__gt=timezone.now())
        conditions = {
            "open": unresolved & ~silenced & Q(acknowledged_by=""),
            "acknowledged": unresolved & ~silenced & ~Q(acknowledged_by=""),
            "silenced": unresolved & silenced,
            "resolved": ~unresolved,
            "all": Q(),
        }
        return self.filter(conditions.get(state, unresolved))

    def gravest_first(self) -> "FindingQuerySet":
        """For a list, so without the evidence and the remedies. It can be sorted by `rank` again."""
        rank = Case(*(When(severity=name, then=Value(rank)) for rank, name in enumerate(SEVERITIES)))
        return self.defer("evidence", "remedies").alias(rank=rank).order_by(rank.desc(), "-pk")


class Finding(models.Model):
    """Something wrong with one target, from when it is first seen until it no longer is. An alert is a rule's."""

    audit = models.ForeignKey(Audit, null=True, blank=True, on_delete=models.SET_NULL, related_name="findings")
    rule = models.ForeignKey(AlertRule, null=True, blank=True, on_delete=models.SET_NULL, related_name="findings")
    source = models.CharField(max_length=200)
    """The audit's or the rule's name, which outlasts it."""
    target_kind = models.CharField(max_length=10)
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
    """The highest severity that it was sent with. The channels that heard of it hear of its end."""

    objects = FindingQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=[owner, "target_kind", "target", "kind"], condition=Q(resolved_at=None), name=f"once_an_{name}"
            )
            for owner, name in (("audit", "audit"), ("rule", "alert_rule"))
        ]

    def __str__(self) -> str:
        return f"{self.target}: {self.title}"

    def get_absolute_url(self) -> str:
        return reverse("audits:finding", args=[self.pk])

    @property
    def key(self) -> tuple[str, str, str]:
        return self.target_kind, self.target, self.kind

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
        return self.state == "open" and not (self.announced_as and is_at_least(self.announced_as, self.severity))

    def to_frame(self) -> dict[str, Any]:
        names = ("id", "target_kind", "kind", "title", "severity", "state", "source")
        return {"name": self.target, **{name: getattr(self, name) for name in names}}
