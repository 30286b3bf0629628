from django.db import models
from django.urls import reverse

from kvdash.audits.rules.alerting import LATENCY_METRICS, METRICS, SWITCHES, Thresholds
from kvdash.audits.rules.target import matches


class AlertRule(models.Model):
    name = models.CharField(max_length=200, unique=True)
    metric = models.CharField(max_length=20)
    fires_at = models.FloatField()
    clears_at = models.FloatField()
    duration_s = models.PositiveIntegerField()
    severity = models.CharField(max_length=10)
    only = models.JSONField(default=list, blank=True)
    """Patterns of names. None at all stands for every deployment and server."""
    enabled = models.BooleanField(default=True)
    pending = models.JSONField(default=dict, blank=True)
    """For each workload whose figure argues for a change, since when."""
    pending_seen_s = models.FloatField(default=0)

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("audits:edit-rule", args=[self.pk])

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.fires_at, self.clears_at, self.duration_s)

    def covers(self, name: str) -> bool:
        return not self.only or matches(name, self.only)

    def format(self, value: float) -> str:
        if self.metric == "occupancy":
            return f"{100 * value:.3g}%"
        return f"{round(value, 2):,.15g}{' ms' * (self.metric in LATENCY_METRICS)}"

    @property
    def condition(self) -> str:
        if self.metric in SWITCHES:
            return METRICS[self.metric]
        high, low = self.format(self.fires_at), self.format(self.clears_at)
        return f"{METRICS[self.metric]}: {high}, until back at {low}"
