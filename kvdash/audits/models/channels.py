from django.db import models
from django.utils import timezone

from kvdash.audits.rules.finding import is_at_least
from kvdash.audits.rules.target import matches


class Channel(models.Model):
    """Where alerts and findings are sent. No page, endpoint, export or log shows `url`."""

    name = models.CharField(max_length=200, unique=True)
    url = models.TextField()
    service = models.CharField(max_length=30)
    least_severity = models.CharField(max_length=10, default="warning")
    only = models.JSONField(default=list, blank=True)
    """Patterns of targets' names. None at all stands for every target."""
    enabled = models.BooleanField(default=True)

    def __str__(self) -> str:
        return self.name

    def wants(self, target: str, severity: str) -> bool:
        return is_at_least(severity, self.least_severity) and matches(target, self.only or ["*"])


class Delivery(models.Model):
    """One message to one channel."""

    class State(models.TextChoices):
        QUEUED = "queued"
        SENT = "sent"
        FAILED = "failed"

    channel = models.ForeignKey(Channel, on_delete=models.CASCADE, related_name="deliveries")
    topic = models.CharField(max_length=64)
    """Messages of one topic go in order, and are one incident."""
    tone = models.CharField(max_length=10)
    """A severity, or `resolved`."""
    title = models.TextField()
    body = models.TextField()
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    attempts = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    next_attempt_at = models.DateTimeField(default=timezone.now)
    sent_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.title
