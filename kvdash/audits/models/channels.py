from django.db import models
from django.utils import timezone

from kvdash.audits.rules.finding import is_at_least
from kvdash.audits.rules.target import matches
from kvdash.web.site_url import public_url


class Channel(models.Model):
    """Where alerts and findings are sent. No page, endpoint, export or log shows `url`."""

    name = models.CharField(max_length=200, unique=True)
    url = models.TextField()
    service = models.CharField(max_length=30)
    least_severity = models.CharField(max_length=10, default="warning")
    only = models.JSONField(default=list, blank=True)
    """Patterns of targets' names. None at all stands for every target."""
    enabled = models.BooleanField(default=True)
    site_url = models.TextField(blank=True)
    """The address by which its admin reached kvdash, for links."""

    def __str__(self) -> str:
        return self.name

    def link(self, path: str) -> str:
        return public_url(self.site_url) + path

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


class Incident(models.Model):
    """A finding that a channel has been told of, until it is told of its end."""

    channel = models.ForeignKey(Channel, on_delete=models.CASCADE, related_name="incidents")
    finding = models.ForeignKey("audits.Finding", on_delete=models.CASCADE, related_name="+")
    severity = models.CharField(max_length=10)
    delivery = models.ForeignKey(Delivery, null=True, blank=True, on_delete=models.SET_NULL, related_name="incidents")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["channel", "finding"], name="told_once")]

    def __str__(self) -> str:
        return f"finding {self.finding_id} at channel {self.channel_id}"
